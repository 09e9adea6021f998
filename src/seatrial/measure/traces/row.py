"""One request of a trace, or one conversation."""

from msgspec import Struct


class Row(Struct, gc=False):
    time: float | None = None
    """Seconds after the first row."""
    input_tokens: int = 0
    output_tokens: int = 0
    hashes: list[int] = []
    """One for each block of the input, the last of which may be partial."""
    block_tokens: int = 0
    dialogue: list[tuple[str, str]] = []
    """Each question with its answer, where the trace has text in place of counts."""
