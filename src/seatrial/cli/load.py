"""The command that sends load."""

import json as json_text
from pathlib import Path
from typing import Annotated, Literal

import typer

from seatrial.cli import options, output, reading
from seatrial.cli.options import (
    BlockTokens,
    Columns,
    Number,
    Pairs,
    Text,
    TimeUnit,
    Whole,
    flag,
    option,
)
from seatrial.errors import BadInput


def load(
    urls: Annotated[list[str], typer.Argument(metavar="URL", help="One server or several.")],
    model: Annotated[str, option("The model's name on the server.", "NAME")],
    input_tokens: Annotated[
        Text, option("1000, 500-2000 or 1000~300. [default: 1000]", "N")
    ] = None,
    output_tokens: Annotated[Text, option("Likewise. [default: 100]", "N")] = None,
    requests: Annotated[
        Whole, option("At each level. [default: 100, or a whole trace]", "N")
    ] = None,
    concurrency: Annotated[
        Text, option("In flight at once. A list gives a curve.", "N,...")
    ] = None,
    rate: Annotated[
        Text, option("Requests a second, in place of a concurrency.", "RATE,...")
    ] = None,
    burstiness: Annotated[Number, option("1 is Poisson, and less is burstier.", "X")] = None,
    burst: Annotated[Whole, option("Requests that arrive together.", "N")] = None,
    ramp_to: Annotated[Text, option("The rate at the end of the run.", "RATE")] = None,
    sweep: Annotated[bool, flag("--sweep", "Search for the knee and the SLO's edge.")] = False,
    slo: Annotated[Pairs, option("Such as ttft=2s. Also tpot and latency.", "NAME=TIME")] = None,
    hit_rate: Annotated[
        Text, option("The share of each prompt that is a shared prefix.", "SHARE")
    ] = None,
    prefixes: Annotated[Whole, option("How many different shared prefixes.", "N")] = None,
    turns: Annotated[Whole, option("In each conversation.", "N")] = None,
    think_time: Annotated[Text, option("The mean pause between turns.", "TIME")] = None,
    trace: Annotated[Path | None, option("Replay this file.", "FILE")] = None,
    speed: Annotated[Text, option("How much faster than the trace's own times.", "X,...")] = None,
    time_unit: TimeUnit = None,
    block_tokens: BlockTokens = None,
    column: Columns = None,
    tokenizer: Annotated[
        Text, option("A folder or hub id, or `words`. [default: the model]", "NAME")
    ] = None,
    api: Annotated[
        Literal["completions", "chat"] | None,
        option("Which endpoint. [default: completions]", "completions|chat"),
    ] = None,
    stream: Annotated[bool, flag("--stream/--no-stream", "Ask for tokens as they come.")] = True,
    fresh: Annotated[bool, flag("--fresh/--warm", "New prompts, or the same again.")] = True,
    seed: Annotated[Whole, option("For lengths and arrivals.", "N")] = None,
    header: Annotated[Pairs, option("Added to each request.", "NAME=VALUE")] = None,
    body: Annotated[
        Text, option("Fields to add to each request. null removes one.", "JSON")
    ] = None,
    ca_file: Annotated[Text, option("Certificates to trust for HTTPS.", "FILE")] = None,
    api_key_env: Annotated[
        Text, option("The variable that holds the key. [default: SEATRIAL_API_KEY]", "NAME")
    ] = None,
    timeout: Annotated[Text, option("For each request. [default: 30min]", "TIME")] = None,
    retries: Annotated[Whole, option("After a lost connection, 429 or 502 to 504.", "N")] = None,
    processes: Annotated[Whole, option("For more than one core can send.", "N")] = None,
    json: output.Json = False,
) -> None:
    """Send load to an OpenAI-compatible server, and time every token."""
    from seatrial.measure.load.endpoint import Endpoint
    from seatrial.plan.values import check_url
    from seatrial.plan.workloads import Access, Synthetic, Trace
    from seatrial.trial import load as loading

    access = options.settings(
        Access, ca_file=ca_file, api_key_env=api_key_env, headers=options.pairs(header)
    )
    given = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "requests": requests if trace or requests is not None else 100,
        "concurrency": _list(concurrency),
        "rate": _list(rate),
        "burstiness": burstiness,
        "burst": burst,
        "ramp_to": ramp_to,
        "slo": options.pairs(slo),
        "hit_rate": hit_rate,
        "prefixes": prefixes,
        "turns": turns,
        "think_time": think_time,
        "file": trace and str(trace),
        "speed": _list(speed),
        "time_unit": time_unit,
        "block_tokens": block_tokens,
        "columns": options.pairs(column),
        "api": api or ("chat" if "/chat/" in urls[0] else None),
        "stream": stream,
        "fresh": fresh,
        "seed": seed,
        "body": _json(body),
        "timeout": timeout,
        "retries": retries,
        "processes": processes,
    }
    workload = options.settings(Trace, **given) if trace else options.settings(Synthetic, **given)
    endpoints = [Endpoint.of(check_url(url), access) for url in urls]
    with output.working("Sending load", quiet=5):
        found = loading.run(endpoints, model, tokenizer, workload, output.progress, search=sweep)
    reading.show(found, json)


def _list(text: str | None) -> list[str] | None:
    return text.split(",") if text else None


def _json(text: str | None) -> object:
    try:
        return text and json_text.loads(text)
    except ValueError as error:
        raise BadInput(f"--body is not JSON: {error}.") from None
