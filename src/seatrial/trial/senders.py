"""Sends one workload from several nodes, on one schedule."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from seatrial.evidence import requests
from seatrial.measure.load import crew
from seatrial.measure.load.crew import Crew, News
from seatrial.measure.load.workloads import Job, Outcome, Sink
from seatrial.plan.workloads import Restore
from seatrial.trial.context import Context
from seatrial.trial.station import Station, Stations, keeping

_LISTEN_SECONDS = 0.25


def run(context: Context, senders: Stations, job: Job, sink: Sink) -> Outcome:
    if senders.is_local:
        return crew.run(job, sink)
    place = {name: position for position, name in enumerate(context.fleet.names)}

    def hear() -> list[News]:
        heard = senders.ask(_hear)
        for name, news in heard.items():
            at = news.requests.schema.get_field_index("sender")
            column = pa.repeat(pa.scalar(place[name], pa.int16()), len(news.requests))
            news.requests = news.requests.set_column(at, "sender", column)
        return list(heard.values())

    with keeping(senders, "load"):
        senders.ask_each(_begin, _parts(senders.names, job))
        return crew.conduct(
            hear, lambda: senders.ask(_go, context.clocks.soon()), lambda: senders.ask(_halt), sink
        )


@contextmanager
def background(senders: Stations, job: Job) -> Iterator[list[int]]:
    """Repeats a job meanwhile. Afterwards the list holds how many were answered, and failed."""
    tally: list[int] = []
    with keeping(senders, "background"):
        senders.ask_each(_begin_background, _parts(senders.names, job))
        yield tally
        tally += map(sum, zip(*senders.ask(_end_background).values(), strict=True))


def _parts(names: list[str], job: Job) -> dict[str, Job]:
    """Conversation k belongs to node k, counting round, and if it migrates, wakes on the next."""
    shift = isinstance(job.workload, Restore) and job.workload.migrate and job.phase != "fill"
    return {
        name: replace(job, share=((position - shift) % len(names), len(names)))
        for position, name in enumerate(names)
    }


def _begin(station: Station, job: Job) -> None:
    station.keep("load", closing(Crew(job)))


def _hear(station: Station) -> News:
    news: News = station.kept["load"].hear(_LISTEN_SECONDS)
    news.requests = requests.masked(news.requests, station.redact)
    return news


def _go(station: Station, moment: float) -> None:
    station.kept["load"].tell(station.zero + moment)


def _halt(station: Station) -> None:
    station.kept["load"].tell(None)


def _begin_background(station: Station, job: Job) -> None:
    station.keep("background", crew.background(job))


def _end_background(station: Station) -> list[int]:
    tally: list[int] = station.kept["background"]
    station.drop("background")
    return tally
