from typing import Annotated

from typer import Argument

from seatrial.cli import output, reading
from seatrial.cli.options import flag, option


def command(
    host: Annotated[
        str, Argument(metavar="HOST", help="Where iperf3 -s, or ib_write_bw, is waiting.")
    ],
    port: Annotated[int | None, option("If it is not the tool's usual one.", "PORT")] = None,
    duration: Annotated[str, option("How long to send for.", "TIME")] = "5s",
    streams: Annotated[int, option("Connections, or queue pairs.", "N")] = 4,
    reverse: Annotated[bool, flag("--reverse", "Receive, and not send.")] = False,
    device: Annotated[
        str | None, option("Use RDMA on this device, such as mlx5_0.", "NAME")
    ] = None,
    json: output.Json = False,
) -> None:
    """Measure TCP or RDMA bandwidth to another machine."""
    route = {"host": host, "port": port, "transport": "rdma" if device else "tcp", "device": device}
    reading.probe("network", json, duration=duration, streams=streams, reverse=reverse, **route)
