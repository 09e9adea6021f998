"""The command that runs the built-in engine."""

from importlib.util import find_spec
from typing import Annotated

import typer

from seatrial.cli import output
from seatrial.cli.options import flag, option, quantity
from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.units import Unit


def serve(
    model: Annotated[
        str, option("A folder or hub id. With --emulated, a config.json or example-8b.", "MODEL")
    ],
    emulated: Annotated[
        bool, flag("--emulated", "Emulate the accelerator, and move real KV bytes.")
    ] = False,
    host: Annotated[str, option("The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, envvar="SEATRIAL_PORT", metavar="PORT", help="0 picks a free one."
        ),
    ] = 8000,
    name: Annotated[
        str | None, option("The name to serve it as. [default: --model]", "NAME")
    ] = None,
    kv_tiers: Annotated[
        str | None,
        typer.Option(
            envvar="SEATRIAL_KV_TIERS",
            metavar="TIERS",
            help="Such as ram=8GB,/nvme/kv=2TB. [default: no cache]",
        ),
    ] = None,
    device: Annotated[str | None, option("A torch device. [default: the best]", "NAME")] = None,
    dtype: Annotated[
        Dtype | None, option("Of the KV. [default: the model's, or float32 on a CPU]")
    ] = None,
    tflops: Annotated[float, option("Emulated: sustained, over all cards.", "X")] = 400,
    memory_bandwidth: Annotated[str, option("Emulated: over all cards.", "RATE")] = "3TB/s",
) -> None:
    """Serve a model over the OpenAI API, with tiered KV."""
    from seatrial import geometry, hub
    from seatrial.engine import server
    from seatrial.engine.backend import Backend

    listener = server.bind(host, port)
    backend: Backend
    if emulated:
        from seatrial.engine.emulated import EmulatedBackend

        backend = EmulatedBackend(
            geometry.read(hub.config(model)),
            kv_tiers,
            flops=quantity("--tflops", f"{tflops:f}", Unit.COUNT) * 1e12,
            memory_bandwidth=quantity("--memory-bandwidth", memory_bandwidth, Unit.BANDWIDTH),
            dtype=dtype,
        )
    elif find_spec("torch") and find_spec("transformers"):
        from seatrial.engine.transformers import TransformersBackend

        backend = TransformersBackend(hub.folder(model), kv_tiers, device=device, dtype=dtype)
    else:
        raise BadInput(
            "A real model needs Seatrial's `torch` extra. Install it, or use --emulated."
        )
    output.say(
        f"Serving {name or model} on {backend.card.device} at http://{host}:{listener.getsockname()[1]}"
    )
    server.serve(backend, name or model, listener)
