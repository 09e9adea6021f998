"""Prompts of an exact length, drawn from words that are one token each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seatrial import hub
from seatrial.errors import BadInput

WORDS = "words"
"""Stands for a tokenizer's name: common English words, and no download."""

_COMMON = """
the of and to in is that it for was on are as with his they at be this from have or by one had not
but what all were when we there can an your which their said if do will each about how up out them
then she many some so these would other into has more her two like him see time could no make than
first been its who now people my made over did down only way find use may water long little very
after called just where most know get through back much before go good new write our used me man
too any day same right look think also around another came come work three word must because does
part even place well such here take why help put
""".split()  # noqa: SIM905
_WORD = re.compile(r"[Ġ▁]?([a-z]{3,10})")
_ENOUGH, _FEWEST = 1024, 32


@dataclass(frozen=True)
class Vocabulary:
    words: list[str]
    """Each with its leading space."""
    overhead: int = 0
    """Tokens that the tokenizer adds to any text, such as BOS."""
    tokenizer: Path | None = None

    def text(self, keys: Sequence[int], lengths: Sequence[int], salt: int) -> str:
        """A passage for each key. One key always gives the same words under one salt."""
        starts = _scramble(_scramble(np.array(keys, np.uint64)) ^ np.uint64(salt))
        counts = np.array(lengths)
        starts -= (counts.cumsum() - counts).astype(np.uint64)
        places = np.repeat(starts, counts) + np.arange(counts.sum(), dtype=np.uint64)
        picks = _scramble(places) % np.uint64(len(self.words))
        return "".join(map(self.words.__getitem__, picks.tolist()))

    def count(self, text: str) -> int:
        if self.tokenizer is None:
            return len(text.split())
        return len(_load(self.tokenizer).encode(text).ids) - self.overhead


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a random word for each position, with no generator to seed."""
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))


@cache
def _load(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        loaded: Any = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise BadInput(f"{path} is not a tokenizer: {error}") from error
    if hasattr(loaded, "compile"):  # From tokenizers 1.0.
        loaded.padding = loaded.truncation = None
        return loaded.compile()
    loaded.no_padding()
    loaded.no_truncation()
    return loaded


def vocabulary(tokenizer: str, base: Path = Path()) -> Vocabulary:
    if tokenizer == WORDS:
        return Vocabulary([f" {word}" for word in _COMMON])
    path = hub.file(tokenizer, "tokenizer.json", base).absolute()
    loaded = _load.__wrapped__(path)  # Not kept: most workloads never need it again.
    pieces = map(loaded.id_to_token, range(loaded.get_vocab_size()))
    spelt = filter(None, (_WORD.fullmatch(piece or "") for piece in pieces))
    candidates = list(dict.fromkeys(f" {match[1]}" for match in islice(spelt, 3 * _ENOUGH)))
    # Each is tried after another word, since a text's first token can be treated apart.
    lead = len(loaded.encode(" the").ids)
    encoded = loaded.encode_batch([f" the{word}" for word in candidates])
    words = [word for word, it in zip(candidates, encoded, strict=True) if len(it.ids) == lead + 1]
    if len(words) < _FEWEST:
        raise BadInput(f"{path} has too few words of one token to build prompts from.")
    return Vocabulary(words[:_ENOUGH], lead - 1, path)
