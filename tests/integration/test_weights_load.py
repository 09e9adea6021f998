import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support.tensors import MIB, exact, flip, layers, noise, read_from_disk

from seatrial import directio, weights
from seatrial.errors import BadInput
from seatrial.weights import header, manifest


def sharded(folder, tensors, count=2):
    homes = {}
    for n in range(count):
        name, part = f"model-{n + 1:05}-of-{count:05}.safetensors", list(tensors)[n::count]
        save_file({key: tensors[key] for key in part}, folder / name)
        homes |= dict.fromkeys(part, name)
    (folder / manifest.INDEX).write_text(json.dumps({"weight_map": homes}))
    return sorted(folder.glob("*.safetensors"))


@pytest.mark.parametrize("direct", [True, False])
def test_every_dtype_is_bit_identical_to_safetensors(disk, direct):
    tensors = {code: noise(3, 10, dtype=dtype) for code, dtype in header.DTYPES.items()}
    tensors |= {"scalar": noise(), "empty": noise(0, 4), "large": noise(5 * MIB + 1)}
    save_file(tensors, path := disk / "all.safetensors")
    assert exact(weights.load(path, direct=direct)) == exact(load_file(path)) == exact(tensors)


def test_a_read_that_direct_io_refuses_goes_through_the_page_cache(disk):
    (disk / "file").write_bytes(content := bytes(range(256)) * 8)
    with directio.DirectFile(disk / "file") as file:
        assert file.read_span(buffer := directio.allocate(4096), 3) == len(content) - 3
    assert buffer[: len(content) - 3] == content[3:]


def test_a_misaligned_tensor_comes_back_aligned(disk):
    tensors = {"odd": noise(3, dtype=torch.uint8), "wide": noise(999, dtype=torch.float64)}
    data = b"".join(it.numpy().tobytes() for it in tensors.values())
    (disk / "a.safetensors").write_bytes(header.build(tensors) + data)
    loaded = weights.load(disk)
    assert exact(loaded) == exact(tensors)
    assert loaded["wide"].data_ptr() % 8 == 0


def test_a_snapshot_of_links_loads_by_its_index(disk):
    (disk / "blobs").mkdir()
    files = sharded(disk, tensors := layers(4))
    for n, file in enumerate(files):
        file.rename(disk / f"blobs/{n}")
        file.symlink_to(f"blobs/{n}")
    save_file(layers(4, seed=1), disk / "consolidated.safetensors")
    for source in (disk, str(disk), disk / manifest.INDEX, files):
        assert exact(weights.load(source)) == exact(tensors)


def test_tensors_go_to_the_device_asked_for(disk):
    """The meta device stands in for a card."""
    sharded(disk, layers(2))
    assert {it.device.type for it in weights.load(disk, "meta").values()} == {"meta"}


def reindex(folder, homes):
    (folder / manifest.INDEX).write_text(json.dumps({"weight_map": homes}))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder, last: os.truncate(last, MIB // 2), "00002.safetensors cannot be loaded"),
        (lambda folder, last: last.unlink(), "00002-of-00002.safetensors is missing"),
        (lambda folder, last: (last.unlink(), (folder / manifest.INDEX).unlink()), "is missing"),
        (lambda folder, last: (folder / manifest.INDEX).write_text("{"), "json cannot be read"),
        (lambda folder, last: reindex(folder, {"lost": last.name}), 'lacks "lost"'),
        (lambda folder, last: reindex(folder, {"a": "../x"}), "outside its folder"),
        (lambda folder, last: reindex(folder, {}), "does not list"),
        (lambda folder, last: [it.unlink() for it in folder.iterdir()], "no .safetensors"),
    ],
)
def test_a_broken_folder_names_the_file(disk, harm, message):
    harm(disk, sharded(disk, layers(2))[-1])
    with pytest.raises(BadInput, match=message):
        weights.load(disk)


def test_an_ambiguous_folder_is_refused(disk):
    for name in "ab":
        save_file(layers(1), disk / f"{name}.safetensors")
    with pytest.raises(BadInput, match="both hold"):
        weights.load(disk)
    for name in "ab":
        (disk / f"{name}.safetensors.index.json").touch()
    with pytest.raises(BadInput, match="several indexes"):
        weights.load(disk)


def test_a_mistyped_path_is_not_taken_for_a_hub_id(disk, monkeypatch):
    monkeypatch.chdir(disk.parent)
    (disk.parent / "runs").mkdir(exist_ok=True)
    with pytest.raises(BadInput, match="runs/step-1 is missing"):
        weights.load("runs/step-1")


@pytest.mark.parametrize("change", [lambda it: os.truncate(it, 9), lambda it: os.utime(it, (1, 1))])
def test_a_file_that_changes_during_a_load_is_noticed(disk, change):
    save_file(layers(8), path := disk / "a.safetensors")
    tensors = weights.stream(path, window=MIB)
    next(tensors)
    change(path)
    with pytest.raises(BadInput, match="changed while"):
        list(tensors)


def test_a_stream_reads_only_so_far_ahead_and_leaves_nothing_open(disk):
    save_file(tensors := layers(32), disk / "a.safetensors")
    assert exact(dict(weights.stream(disk, window=4 * MIB))) == exact(tensors)
    before = threading.active_count(), psutil.Process().num_fds()

    def take_one():
        stream = weights.stream(disk, window=4 * MIB)
        next(stream)
        threading.Event().wait(0.1)
        stream.close()

    assert MIB < read_from_disk(disk, take_one)[1] < 5 * MIB
    assert (threading.active_count(), psutil.Process().num_fds()) == before


@pytest.fixture(scope="module")
def cube(new_disk_folder):
    tensors = {"cube": noise(5, 300, 700), "small": noise(4, 6, 8, dtype=torch.float8_e4m3fn)}
    weights.save(tensors, path := new_disk_folder() / "cube").result()
    save_file(tensors, path.parent / "plain.safetensors")
    return tensors, [path, path.parent]


BOUND = st.none() | st.integers(-6, 6) | st.integers(0, 700)


@given(st.lists(st.builds(slice, BOUND, BOUND, st.none() | st.integers(1, 3)), max_size=3))
def test_any_slice_equals_that_slice_of_the_whole(cube, slices):
    tensors, sources = cube
    expected = exact({name: it[tuple(slices)] for name, it in tensors.items()})
    for source in sources:
        assert exact(weights.load(source, select=lambda *_: tuple(slices))) == expected


@pytest.mark.parametrize("chosen", [slice(None, None, -1), (slice(1),) * 4, None, 0])
def test_what_is_no_slice_is_refused(cube, chosen):
    with pytest.raises(BadInput, match="is no slice of"):
        weights.load(cube[1][0], select=lambda *_: chosen)


@pytest.mark.parametrize("chosen", [slice(1, 2), (slice(None), slice(256, 512))])
def test_a_rank_reads_only_its_slice(disk, chosen):
    tensors = {"experts": noise(4, 1024, 1024), "unwanted": noise(4 * MIB)}
    save_file(tensors, disk / "a.safetensors")

    def load():
        return weights.load(disk, select=lambda name, _: name == "experts" and chosen)

    assert exact(load()) == exact({"experts": tensors["experts"][chosen]})
    assert 2 * MIB <= read_from_disk(disk, load)[1] < 2.2 * MIB


# Below, the source is on a disk and the cache in memory, so physical reads are the source's.


def copies(cache):
    return sorted(cache.rglob("*.copy"))


def test_a_second_load_comes_from_the_copy_and_the_source_at_once(disk, memory):
    sharded(disk, tensors := layers(64))
    for least, most in [(64, 65), (0, 63)]:
        loaded, read = read_from_disk(disk, lambda: weights.load(disk, cache=memory))
        assert exact(loaded) == exact(tensors)
        assert least * MIB < read < most * MIB


def test_ranks_that_start_together_fetch_each_byte_once(disk, memory):
    sharded(disk, tensors := layers(48))
    together = threading.Barrier(3)

    def rank(_):
        # Between finding the files and opening the cache, which is when a rank has started.
        def select(name, _):
            return name != "layer.0" or together.wait() >= 0

        return weights.load(disk, cache=memory, select=select)

    with ThreadPoolExecutor(3) as pool:
        loaded, read = read_from_disk(disk, lambda: list(pool.map(rank, range(3))))
    assert [exact(it) for it in loaded] == [exact(tensors)] * 3
    assert 48 * MIB < read < 50 * MIB


def test_a_changed_source_is_noticed_even_with_its_time_put_back(disk, memory):
    save_file(layers(2), path := disk / "a.safetensors")
    before, stat = exact(weights.load(path, cache=memory)), path.stat()
    flip(path, MIB)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert exact(weights.load(path, cache=memory)) == exact(load_file(path)) != before


@pytest.mark.parametrize(
    "harm",
    [
        lambda copy: flip(copy, MIB + 9),
        lambda copy: os.truncate(copy, MIB + 5),
        lambda copy: flip(copy.with_suffix(".sums"), 9),
        lambda copy: copy.with_suffix(".sums").unlink(),
    ],
)
def test_a_damaged_copy_is_never_used_and_is_mended(disk, memory, harm):
    """The file is small enough for one read, which a sound copy never shares with its source."""
    save_file(tensors := layers(3, MIB // 2), disk / "a.safetensors")
    weights.load(disk, cache=memory)
    harm(*copies(memory))
    for from_source in (True, False):
        loaded, read = read_from_disk(disk, lambda: weights.load(disk, cache=memory))
        assert exact(loaded) == exact(tensors)
        assert (read >= MIB // 2) == from_source


def test_the_budget_evicts_the_least_recently_used_and_nothing_foreign(disk, memory):
    (memory / "mine.copy.txt").write_text("keep")
    for size in (2, 3, 4):
        save_file(layers(size), disk / f"{size}.safetensors")
    for size in (2, 3, 2, 4):
        weights.load(disk / f"{size}.safetensors", cache=f"{memory}=8MiB")
        threading.Event().wait(0.02)  # File times can be as coarse as the kernel's tick.
    assert sorted(it.stat().st_size // MIB for it in copies(memory)) == [2, 4]
    assert (memory / "mine.copy.txt").read_text() == "keep"


def test_a_model_over_the_budget_keeps_the_part_that_fits(disk, memory, caplog):
    sharded(disk, tensors := layers(8))
    for expected in (8, 4, 4):
        loaded, read = read_from_disk(disk, lambda: weights.load(disk, cache=f"{memory}=5MiB"))
        assert exact(loaded) == exact(tensors)
        assert read // MIB == expected
    assert "budget of 5.24 MB is too small" in caplog.text


def test_a_cache_that_cannot_be_used_costs_only_a_warning(disk, caplog):
    sharded(disk, tensors := layers(2))
    assert exact(weights.load(disk, cache=disk / "tiny.json")) == exact(tensors)
    assert [it.levelno for it in caplog.records] == [logging.WARNING]
    with pytest.raises(BadInput, match="Create or mount it"):
        weights.load(disk, cache=disk / "unmounted/models")


def test_an_empty_list_of_files_is_not_an_empty_model():
    with pytest.raises(BadInput, match="is empty"):
        weights.load([])
