"""Reports of real trials, in a real browser and on paper."""

import io
import re
import shutil
import unicodedata

import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader
from support.cli import seatrial, trial
from support.evidence import crowded, whole_trial

from seatrial.report import html
from seatrial.report.document import Report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

PLANS = {
    "pass": whole_trial(),
    "fail": whole_trial("restore.ttft.p50 improves >= 99%"),
    "invalid": whole_trial(env={"CHEAT": "wrong_kv"}),
}
WORDS = {"pass": ("PASS", "通过"), "fail": ("FAIL", "不通过"), "invalid": ("INVALID", "无效")}
WIDEST_FONT = 'body { font-family: "DejaVu Sans", sans-serif; }'
LAST_ON_THE_FIRST_PAGE = {"en": "For the supplier", "zh": "供应方签字"}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module", params=PLANS)
def finished(request, new_disk_folder):
    done = trial(folder := new_disk_folder(), PLANS[request.param])
    assert done.json["verdict"] == request.param, done.stderr
    return folder / "run", request.param


def opened(browser, path):
    page, heard = browser.new_page(), []
    page.on("request", lambda request: heard.append(request.url))
    page.on("console", lambda message: heard.append(message.text))
    page.on("pageerror", lambda error: heard.append(error.message))
    page.goto(path.as_uri(), wait_until="networkidle")
    return page, [it for it in heard if it != path.as_uri() and not it.startswith("data:")]


def require_one_sheet(page, language):
    for paper in ("A4", "Letter"):
        first = PdfReader(io.BytesIO(page.pdf(format=paper))).pages[0].extract_text()
        first = unicodedata.normalize("NFKC", first)  # Some characters come back as radicals.
        assert LAST_ON_THE_FIRST_PAGE[language].replace(" ", "") in "".join(first.split()), paper


@pytest.mark.parametrize("language", ["en", "zh"])
def test_it_opens_offline_without_complaint_and_prints(browser, finished, language):
    (run, verdict), chinese = finished, language == "zh"
    path = run / "report.html"
    if chinese:
        assert seatrial("report", run, "--lang", "zh").returncode == 0
        path = run.with_name("run-report.zh.html")
    page, complaints = opened(browser, path)
    assert complaints == []
    assert page.inner_text(".first .banner strong") == WORDS[verdict][chinese]
    widths = page.eval_on_selector_all("img", "all => all.map(it => it.naturalWidth)")
    assert min(widths) > 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    require_one_sheet(page, language)
    page.add_style_tag(content=WIDEST_FONT)
    require_one_sheet(page, language)
    if verdict == "pass":
        assert page.locator(".first .results td code").count() == 15
        assert "CNY" in page.inner_text(".first")


def test_chinese_leaves_no_sentence_in_english(browser, finished):
    run, _ = finished
    seatrial("report", run, "--lang", "zh", "--out", path := run.with_name("zh.html"))
    page, _ = opened(browser, path)
    page.eval_on_selector_all("code", "all => all.forEach(it => it.remove())")
    assert re.findall(r"(?:[A-Za-z]{2,} ){3}[a-z]{2,}", page.inner_text("body")) == []


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("failures", [3, 50])
def test_a_crowded_first_page_is_still_one_sheet(browser, tmp_path, language, failures):
    keys = [f"{it:064x}" for it in range(6)]
    report = Report(crowded(failures), None, language, keys, keys)
    (path := tmp_path / "report.html").write_text(html.render(report), "utf-8")
    require_one_sheet(page := opened(browser, path)[0], language)
    page.add_style_tag(content=WIDEST_FONT)
    require_one_sheet(page, language)


def test_the_browser_would_tell_of_a_request_and_of_a_second_sheet(browser, tmp_path):
    text = html.render(Report(crowded(3)))
    text = text.replace("<footer>", '<p style="height: 50rem"><img src="absent.png"></p><footer>')
    (path := tmp_path / "report.html").write_text(text, "utf-8")
    page, complaints = opened(browser, path)
    assert any("absent.png" in it for it in complaints)
    with pytest.raises(AssertionError):
        require_one_sheet(page, "en")
