from typing import Annotated

from typer import Argument, Option

from seatrial.cli import output, reading


def command(
    host: Annotated[str, Argument(help="Where iperf3 -s, or ib_write_bw, is waiting.")],
    port: Annotated[int | None, Option(help="If it is not the tool's usual one.")] = None,
    duration: Annotated[str, Option(help="How long to send for.")] = "5s",
    streams: Annotated[int, Option(help="Connections, or queue pairs.")] = 4,
    reverse: Annotated[bool, Option("--reverse", help="Receive, and not send.")] = False,
    device: Annotated[str | None, Option(help="Use RDMA on this device, such as mlx5_0.")] = None,
    json: output.Json = False,
) -> None:
    """Measure the bandwidth to another machine, over TCP or RDMA."""
    route = {"host": host, "port": port, "transport": "rdma" if device else "tcp", "device": device}
    reading.probe("network", json, duration=duration, streams=streams, reverse=reverse, **route)
