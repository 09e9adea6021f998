import gzip
import json
import os
import re
from contextlib import nullcontext, suppress
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.errors import BadInput
from seatrial.measure import tables, traces
from seatrial.measure.traces import arrays, bulk
from seatrial.plan.workloads import Trace

CLEAN = "time_s,input_tokens,output_tokens\n10,1200,5\n11.5,30,6\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **settings):
        data = text.encode() if isinstance(text, str) else text
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return list(traces.read(Trace(file=name, **settings), tmp_path))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffOur trace\r\n\r\nTime (s);Input Tokens;Output Tokens;\r\n10;1 200;5;\r\n;;;\r\n11,5;30;6;\r\n",
        'OSL\tISL\ttimestamp_ms\n5\t"1,200"\t0\n0\t9\t1\n6\t30.0\t1500\n',
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2027/1/2 9:00:00,1200,5\n2027-01-02T10:00:01.5000000+01:00,30,6",
        "time,isl,osl\n16/11/2023 9:00:00 PM,1200,5\n16 Nov 2023 21:00:01.5,30,6",
        "timestamps,prompt_len,completion_tokens\n1798896418000,1200,5\n1798896419500,30,6\n",
        '{"time_s": 0, "isl": 1200, "osl": 5}\n\n{"osl": "6", "isl": 30, "time_s": 1.5}\n',
        '[{"time_s": 0, "isl": 1200, "osl": 5},\n {"time_s": 1.5, "isl": 30, "osl": 6}]',
    ],
    ids=["clean", "spreadsheet", "tabs", "dates", "spelt dates", "epoch", "jsonl", "json"],
)
@pytest.mark.parametrize("name", ["t.txt", "t.gz"])
def test_one_trace_however_it_is_saved(read, text, name):
    found = [(row.time, row.input_tokens, row.output_tokens) for row in read(text, name)]
    assert found == [(0, 1200, 5), (1.5, 30, 6)]


def test_columns_can_be_named_and_rows_limited(read):
    columns = {"time": "时间", "input": "in", "output": "out"}
    [row] = read("时间,in,out\n5,7,8\n6,oops,1", columns=columns, time_unit="s", requests=1)
    assert (row.input_tokens, row.output_tokens) == (7, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "12,many,1", r't.csv:4: "many" is not a whole number'),
        (CLEAN + "12,1.200,1", r"t.csv:4: .* thousands or a decimal"),
        (CLEAN + '"12,500",1,1', r"t.csv:4: .* thousands or a decimal"),
        (CLEAN + "12,1,200,1", r"t.csv:4: 4 cells stand under 3"),
        (CLEAN + "9,1,1", r"t.csv:4: .* Sort the trace"),
        (CLEAN + "12,99999999,1", r"t.csv:4: .* over the limit"),
        (CLEAN + "2027-01-02 10:00,1,1", r"t.csv:4: .* not written like"),
        (CLEAN.replace("time_s", "time"), r't.csv:2: .* Give "time_unit"'),
        (CLEAN.replace("10,", "01/02/2027 10:00,"), r"t.csv:2: .* day or month first"),
        (CLEAN + "#DIV/0!,1,1", r"t.csv:4: "),
        ('{"timestamp": 0.5, "input_length": 1, "output_length": 1, "hash_ids": [1]}', "time_unit"),
        ("isl,osl,x,x\n1,2", 't.csv:1: two columns are named "x"'),
        ("a,b\n1,2", "none of the first 30 lines is a header"),
        (CLEAN.partition("\n")[0], "holds no request"),
        ('{"isl": 1, "osl": 1}\n{"isl": 1,', r"t.csv:2: this is not one JSON object"),
        ('{"isl": 99, "osl": 1, "hash_ids": [1, 2, 3]}', r't.csv:1: .* Give "block_tokens"'),
        ('[{"conversations": []}, {"conversations": [3]}]', r"t.csv:entry 2: each of"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("x" * (tables.MAX_LINE + 1), "at most 16 MiB"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_bad_row_is_named(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)


def test_sharegpt(read):
    said = [("system", "s"), ("human", "q1"), ("gpt", "a1"), ("human", "q2")]
    [row] = read(json.dumps([{"conversations": [{"from": who, "value": it} for who, it in said]}]))
    assert row.dialogue == [("q1", "a1")]


@given(st.text('0123456789,.;-e "\n{}[]:', max_size=30))
def test_any_tail_is_read_or_refused(tmp_path_factory, tail):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(CLEAN + tail)
    with suppress(BadInput):
        assert all(row.input_tokens > 0 for row in traces.read(Trace(file=str(path))))


@pytest.mark.parametrize(
    ("name", "count", "mean_input", "mean_output", "span"),
    [
        ("mooncake_conversation_trace.jsonl.gz", 12031, 12035, 343, 3537),
        ("AzureLLMInferenceTrace_conv_2023.csv", 19366, 1155, 211, 3502),
        ("mooncake_trace_1000.jsonl", 1000, 9792, 199, 177),
        ("burstgpt_1_first3rows.csv", 3, 659, 175, 113),
        ("qwen_bailian_thinking_first_row.jsonl", 1, 502, 1494, 0),
    ],
)
def test_published_traces(samples, name, count, mean_input, mean_output, span):
    rows = list(traces.read(Trace(file=name), samples / "traces"))
    means = np.mean([(row.input_tokens, row.output_tokens) for row in rows], axis=0)
    assert (len(rows), *means.round(), round(rows[-1].time)) == (
        count,
        mean_input,
        mean_output,
        span,
    )


def test_published_sharegpt(samples):
    rows = traces.read(Trace(file="sharegpt_format_toy.json"), samples / "traces")
    assert [row.dialogue[0][0] for row in rows] == ["Hello!", "What is 2+2?"]


def as_arrays(folder, lines, in_bulk=True, **settings):
    text = lines if isinstance(lines, str) else "\n".join(map(json.dumps, lines))
    (folder / "t").write_text(text)
    with nullcontext() if in_bulk else patch.object(bulk, "batches", side_effect=bulk.NotPlain):
        found, notes = arrays.read(Trace(file=str(folder / "t"), **settings), len, lambda _: None)
    names = {}
    ids = [names.setdefault(it, len(names)) for it in found.block_ids]
    columns = {name: np.asarray(it).tolist() for name, it in vars(found).items()}
    return columns | {"block_ids": ids, "notes": " ".join(notes)}


def same_both_ways(folder, lines):
    def outcome(in_bulk):
        try:
            return as_arrays(folder, lines, in_bulk)
        except BadInput as error:
            return str(error)

    return outcome(True) == outcome(False)


LINE = {"timestamp": 0, "input_length": 600, "output_length": 1, "hash_ids": [1, 2], "turn": 1}
ODDITIES = [
    *({"hash_ids": it} for it in [[], [1], [2, -1], [1, 2**63], ["1", "2"], [1, 2, 3], None]),
    *({"timestamp": it} for it in [-1, 0, 7, 7.5, "8"]),
    *({"input_length": it} for it in [0, 513, 600.0, 10**8]),
    *[{"output_length": 0}, {"isl": 600}, {"turn": [{}]}, {}],
]


@given(st.lists(st.sampled_from(ODDITIES), max_size=3))
def test_reading_json_in_bulk_changes_nothing(tmp_path_factory, changes):
    lines = [LINE, *(LINE | {"timestamp": 5} | it for it in changes)]
    assert same_both_ways(tmp_path_factory.getbasetemp(), lines)


COUNTS = ["", "0", "-1", "+7", " 7", "7.0", "0x10", '"8"', '"1,200"', "1,200", "99999999", "NA"]
TIMES = ["4", "1e1", "-1", "nan", "inf", "", "1.250", "2027-01-02", "2027-01-02 10:00:00.1234567"]
TIMES += ["2027-01-02T10:00:01Z", "2027-01-02 10:00:01+08:00", "2027-02-30 10:00:00", "20270102"]


@pytest.mark.parametrize("first", ["5", "2027-01-02 09:00:00", "2027-01-02 09:00:00.5+00:00"])
def test_reading_a_table_in_bulk_changes_nothing(tmp_path, first):
    odd = [f"a,{first},{it},1" for it in COUNTS] + [f"a,{it},1,1" for it in TIMES]
    odd += [f"{it},{first},2,2" for it in ["# off", '"a\nb"', '"a', "a,b"]]
    for line in [*odd, "", ",,,", "a", "model,time_s,isl,osl", f'a,{first},1,"1']:
        assert same_both_ways(tmp_path, f"Ours\nmodel,time_s,isl,osl\na,{first},9,9\n{line}"), line


@pytest.mark.parametrize(
    "lines",
    [
        [LINE | {"timestamp": 500 * n} for n in range(5)],
        [{"time_s": n / 2, "isl": 600, "osl": 1} for n in range(5)],
        "\ufeffOurs\r\ntime_ms;isl;osl\r\n" + "".join(f"{500 * n};600;1\r\n" for n in range(5)),
        *(
            "TIMESTAMP,ContextTokens,GeneratedTokens\n"
            + "".join(f"2024-05-12 00:00:0{n / 2:g}{zone},600,1\n" for n in range(5))
            for zone in ["", "+00:00"]
        ),
    ],
    ids=["hashes", "json", "numbers", "dates", "zoned dates"],
)
def test_a_plain_trace_is_read_in_bulk(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(bulk, "_CHUNK", 20)
    monkeypatch.delattr(arrays, "_by_rows")
    found = as_arrays(tmp_path, lines)
    assert (found["times"], found["input_tokens"]) == ([0, 0.5, 1, 1.5, 2], [600] * 5)


@pytest.mark.parametrize("in_bulk", [True, False])
def test_hashes_follow_their_requests_when_sorted_or_left_out(tmp_path, monkeypatch, in_bulk):
    monkeypatch.setattr(arrays, "_BATCH", 2)
    lines = [
        LINE | {"timestamp": 2000, "hash_ids": [1, 2]},
        LINE | {"output_length": 0, "hash_ids": [8, 9]},
        LINE | {"timestamp": 1000, "input_length": 1500, "hash_ids": [2, 3, 1]},
    ]
    found = as_arrays(tmp_path, lines, in_bulk)
    assert (found["times"], found["block_counts"]) == ([-1, 0], [3, 2])
    assert found["block_ids"] == [0, 1, 2, 2, 0]
    assert re.search(r"\(1\) were left out.* sorted", found["notes"])


@pytest.mark.parametrize("limit", ["MAX_REFERENCES", "MAX_REQUESTS"])
def test_too_long_a_trace(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(arrays, limit, 1)
    with pytest.raises(BadInput, match="over 1 "):
        as_arrays(tmp_path, [LINE, LINE])


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        ([LINE, {"isl": 1, "osl": 1}], {}, "times for only some"),
        ([LINE | {"output_length": 0}], {}, "holds no request"),
        ([*(LINE | {"timestamp": 10**12 + n} for n in range(30)), LINE], {}, "a wrong time"),
        ("isl,osl\n", {}, "holds no request"),
        ([LINE], {"columns": {"hashes": "hash_id"}}, 'no column "hash_id". Did you mean'),
    ],
)
def test_what_cannot_be_sized(tmp_path, lines, settings, message):
    with pytest.raises(BadInput, match=message):
        as_arrays(tmp_path, lines, **settings)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="is a pipe"):
        next(traces.read(Trace(file="pipe"), tmp_path))


def test_blocks_of_two_sizes(tmp_path):
    with pytest.raises(BadInput, match="different blocks"):
        as_arrays(tmp_path, [LINE, LINE | {"chat_id": 1, "input_length": 32}])


def test_each_turn_of_a_dialogue_carries_its_history(tmp_path):
    said = [("human", "aa"), ("gpt", "bbb"), ("human", "c"), ("gpt", "d")]
    found = as_arrays(tmp_path, [{"conversations": [{"from": a, "value": b} for a, b in said]}])
    assert (found["input_tokens"], found["output_tokens"]) == ([2, 6], [3, 1])
