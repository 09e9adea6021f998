"""A whole made-up trial in memory, for testing cost and advice."""

from seatrial.evidence import requests
from seatrial.evidence.host import Host
from seatrial.evidence.probes import ProbeResult
from seatrial.evidence.records import Environment, Evidence, Probed, Run, Server, Turn
from seatrial.evidence.telemetry import Sample
from seatrial.judge import trial
from seatrial.plan import rules
from seatrial.plan.schema import Plan
from support import plans


class Trial:
    """Each run is followed by ten idle seconds."""

    def __init__(self, *gates, nodes=(), chat=None, **top):
        content = plans.plan(*gates, **top)
        content["workloads"]["chat"] |= chat or {}
        self.plan = Plan.model_validate(content)
        assert not list(rules.problems(self.plan))
        self.environment = Environment(
            started="", seed=0, host=Host(), versions={}, nodes=list(nodes)
        )
        self.journal, self.tables, self.samples, self.now = [], {}, [], 0.0

    def run(self, arm, rows, seconds, read=(), pair=0, **fields):
        """`read` is of (source, node, signal, value), each read every 5 s. A value may be a
        function of the time into the run, and None is a gap."""
        usual = {"asked_input": 1000, "input_tokens": 1000, "cached_tokens": 0}
        usual |= {"asked_output": 100, "output_tokens": 100}
        number, began = len(self.tables), self.now
        self.tables[number] = requests.table(
            [
                requests.Request(index, **{"latency": row["ttft"]} | usual | row)
                for index, row in enumerate(rows)
            ]
        )
        self.now += seconds + 10
        for into in range(2, int(seconds) + 10, 5):
            for source, node, signal, value in read:
                value = value(into) if callable(value) else value
                devices = value if isinstance(value, dict) else {"": value}
                values = {} if value is None else {signal: devices}
                self.samples.append(Sample(began + into, source, 5, values, node=node))
        usual = {"workload": "chat", "level": "c2", "phase": "measure"}
        usual |= {"server": Server(kv_bytes_per_token=100_000), "turn": self.turn(arm, pair)}
        run = Run(number=number, planned=len(rows), seconds=seconds, **usual | fields)
        run.ended, run.at = began + seconds, began + seconds + 4
        self.journal.append(run)

    def turn(self, arm, pair=0):
        gate = self.plan.gates[-1]
        return Turn(gate.name, arm, pair, "disk" if gate.kind == "compare" else None)

    def probe(self, turn, name, **values):
        self.journal.append(Probed(turn, name, ProbeResult("test", values)))

    def evidence(self):
        samples = list(self.samples)
        return Evidence(self.plan, self.environment, list(self.journal), self.tables, samples.copy)

    def judge(self):
        return trial.judge(self.evidence())


def evenly(count, seconds, ttft, **fields):
    return [{"sent": n * seconds / count, "ttft": ttft, **fields} for n in range(count)]
