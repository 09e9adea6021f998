"""Who asks what, and when. Cheap to make: the words are put in later."""

from collections.abc import Iterator
from itertools import accumulate, repeat
from pathlib import Path
from random import Random

import numpy as np
from msgspec import Struct

from seatrial.errors import BadInput
from seatrial.measure import traces
from seatrial.measure.load.prompts import Vocabulary
from seatrial.plan.lengths import spread
from seatrial.plan.workloads import AnyWorkload, Level, Restore, Shape, Synthetic, Trace

_SALT_TOKENS = 16
_CUE_TOKENS = 12
_GOLDEN_RATIO = 0.618  # Spreads any number of conversations evenly over the depths.
_SEEN_SLOTS = 1 << 24


class Ask(Struct, gc=False):
    """What a user adds in one turn: passages named by key, then any text of a trace's own."""

    keys: list[int]
    lengths: list[int]
    output_tokens: int
    reusable: int = 0
    text: str = ""
    text_tokens: int = 0
    think_time: float = 0.0


class Conversation(Struct, gc=False):
    number: int
    asks: list[Ask]
    due: float | None = None
    """Seconds into the run. None where it starts when another ends."""
    stream: bool = True


def _own_key(number: int, turn: int = 0) -> int:
    """Clear of the small keys of shared prefixes."""
    return (number + 1) << 24 | turn


def synthetic(workload: Synthetic, level: Level, round: int) -> Iterator[Conversation]:
    """The same in every arm of a round, so that a pair of runs does equal work."""
    chance, shapes = Random(f"{workload.seed} {round}"), workload.shapes
    weights = list(accumulate(shape.weight for shape in shapes))
    longest_prefix: dict[int, int] = {}
    for number, due in zip(
        range(workload.requests), _arrivals(workload, level, round), strict=False
    ):
        [which] = chance.choices(range(len(shapes)), cum_weights=weights)
        asks = [
            _ask(shapes[which], _own_key(number, n), chance) for n in range(shapes[which].turns)
        ]
        if shared := int(shapes[which].hit_rate * asks[0].lengths[0]):
            key = chance.randrange(shapes[which].prefixes) * len(shapes) + which
            first = asks[0]
            first.keys, first.lengths = [key, *first.keys], [shared, first.lengths[0] - shared]
            first.reusable = min(shared, longest_prefix.get(key, 0))
            longest_prefix[key] = max(shared, longest_prefix.get(key, 0))
        yield Conversation(number, asks, due, shapes[which].stream)


def _ask(shape: Shape, key: int, chance: Random) -> Ask:
    lengths = [spread(shape.input_tokens).draw(chance)]
    think_time = shape.think_time and chance.expovariate(1 / shape.think_time)
    return Ask([key], lengths, spread(shape.output_tokens).draw(chance), think_time=think_time)


def _arrivals(workload: Synthetic, level: Level, round: int) -> Iterator[float | None]:
    """Gamma-distributed gaps. A burstiness of 1 is Poisson, and less is burstier."""
    if level.concurrency:
        yield from repeat(None)
    chance, now, shape = Random(f"{workload.seed} {round} arrivals"), 0.0, workload.burstiness
    first, last = level.value, workload.ramp_to or level.value
    for sent in range(0, workload.requests, workload.burst):
        yield from repeat(now, workload.burst)
        # A rate that is linear in time has a square that is linear in the count so far.
        rate = (first**2 + (last**2 - first**2) * (sent + 0.5) / workload.requests) ** 0.5
        now += chance.gammavariate(shape, workload.burst / rate / shape)


def restore(
    workload: Restore, numbers: range, output_tokens: int, *, again: bool
) -> Iterator[Conversation]:
    """Each prompt ends by repeating the start of a passage from deep inside it.

    After random words a model's next token hardly depends on the KV, right or wrong. After
    these it confidently goes on with the passage, but only if that passage's KV is intact.
    """
    size = workload.input_tokens
    cue = min(_CUE_TOKENS, size // 4)
    for number in numbers:
        before = int((size - 3 * cue) * ((number + 1) * _GOLDEN_RATIO % 1))
        keys = [_own_key(number, part) for part in (0, 1, 2, 1)]
        lengths = [before, 2 * cue, size - 3 * cue - before, cue]
        yield Conversation(number, [Ask(keys, lengths, output_tokens, size * again)])


def trace(
    workload: Trace, level: Level, vocabulary: Vocabulary, folder: Path
) -> Iterator[Conversation]:
    seen = np.zeros(_SEEN_SLOTS, bool)  # Fixed in size. A collision only loosens a check.
    for number, row in enumerate(traces.read(workload, folder)):
        due = None if row.time is None or level.concurrency else row.time / level.value
        if row.dialogue:
            asks = [
                Ask(
                    [],
                    [],
                    max(1, vocabulary.count(answer)),
                    text=f" {asked}",
                    text_tokens=vocabulary.count(asked),
                )
                for asked, answer in row.dialogue
            ]
            asks[0].keys, asks[0].lengths = [_own_key(number)], [_SALT_TOKENS]
        else:
            lengths = [row.block_tokens] * len(row.hashes)
            rest = row.input_tokens - sum(lengths)
            if rest < 0:
                lengths[-1] += rest
            slots = np.array(row.hashes, np.uint64) % np.uint64(_SEEN_SLOTS)
            reusable = sum(lengths[: int(np.cumprod(seen[slots]).sum())])
            seen[slots] = True
            asks = [
                Ask(
                    [*row.hashes, _own_key(number)],
                    [*lengths, max(rest, 0)],
                    row.output_tokens,
                    reusable,
                )
            ]
        yield Conversation(number, asks, due, workload.stream)


def context_needed(workload: AnyWorkload, folder: Path) -> int:
    """Reads the whole of a trace, so that a bad row is found before any request is sent."""
    if isinstance(workload, Synthetic):
        return max(shape.longest for shape in workload.shapes)
    if isinstance(workload, Restore):
        return workload.input_tokens + workload.output_tokens
    longest = count = 0
    for row in traces.read(workload, folder):
        count += 1
        if row.time is None and not workload.concurrency:
            raise BadInput(
                f'{workload.file} has no times. Name them in "columns", or give "concurrency".'
            )
        longest = max(longest, row.input_tokens + row.output_tokens)
    if count < (most := max(workload.concurrency, default=0)):
        raise BadInput(f"{count} rows of {workload.file} cannot reach a concurrency of {most}.")
    return longest
