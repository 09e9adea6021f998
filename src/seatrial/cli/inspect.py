"""The command that describes this machine."""

from seatrial.cli import output, reading


def inspect(json: output.Json = False) -> None:
    """List this machine's processors, memory and accelerators."""
    from seatrial.trial import inspection

    reading.show(inspection.inspect(), json)
