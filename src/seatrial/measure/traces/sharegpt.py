"""ShareGPT: whole conversations as text, with no times."""

from itertools import pairwise
from typing import Any

from seatrial.errors import BadInput
from seatrial.measure.traces.row import Row

_ASKERS, _ANSWERERS = {"human", "user"}, {"gpt", "chatgpt", "bing", "bard", "assistant"}


def row(record: dict[str, Any]) -> Row:
    try:
        said = [(turn["from"].lower(), turn["value"].strip()) for turn in record["conversations"]]
    except (TypeError, KeyError, AttributeError):
        raise BadInput('each of "conversations" needs the texts "from" and "value".') from None
    dialogue = [
        (question, answer)
        for (asker, question), (answerer, answer) in pairwise(said)
        if asker in _ASKERS and answerer in _ANSWERERS and question and answer
    ]
    return Row(dialogue=dialogue)
