"""The command that sends one run of load."""

from typing import Annotated, Literal

import typer

from seatrial.cli import options, output, reading


def load(
    url: Annotated[str, typer.Argument(help="The server, such as http://127.0.0.1:8000.")],
    model: Annotated[str, typer.Option(help="The model's name on the server.")],
    input_tokens: int = 1000,
    output_tokens: int = 100,
    concurrency: int = 1,
    requests: int = 100,
    tokenizer: Annotated[
        str | None,
        typer.Option(help="A folder or hub id, or `words` for none. [default: the model]"),
    ] = None,
    api: Annotated[
        Literal["completions", "chat"] | None,
        typer.Option(help="[default: completions, unless the URL says chat]"),
    ] = None,
    timeout: Annotated[str, typer.Option(help="For each request.")] = "30min",
    json: output.Json = False,
) -> None:
    """Send one run of load to an OpenAI-compatible server. Set SEATRIAL_API_KEY if it needs one."""
    from seatrial.plan.values import check_url
    from seatrial.plan.workloads import Synthetic
    from seatrial.trial import single

    workload = options.settings(
        Synthetic,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        concurrency=concurrency,
        requests=requests,
        api=api or ("chat" if "/chat/" in url else "completions"),
        timeout=timeout,
    )
    reading.show(single.load(check_url(url), model, tokenizer, workload, output.progress), json)
