"""What a sound result still does not show. These go on the report's first page."""

from collections.abc import Iterator

from seatrial.judge.series import Series


def of_series(series: Series) -> Iterator[str]:
    plan = series.evidence.plan
    paths_by_device: dict[str, dict[str, str]] = {}
    cache_unknown = False
    for run in series.runs:
        for path, device in (run.reads.devices if run.reads else {}).items():
            paths_by_device.setdefault(device.id, {})[path] = run.turn.arm
        if run.reads:
            cache_unknown |= not all(it.device_cache for it in plan.storage(run.turn.arm))
    for probe in series.probes:
        yield from (f'Probe "{probe.name}": {note}' for note in probe.result.notes)
        if cold := probe.result.cold:
            cache_unknown |= not probe.device_cache
            for device in cold.reads.devices.values():
                paths_by_device.setdefault(device.id, {})[cold.path] = probe.turn.arm

    if cache_unknown:
        yield (
            "A cache inside the storage device, or in a virtual machine's host, was not ruled "
            'out: no "device_cache" was declared.'
        )
    for paths in paths_by_device.values():
        if len(set(paths.values())) > 1:
            yield f"{' and '.join(paths)} are on the same device, so the arms share their storage."
    read = series.probes or any(run.reads for run in series.runs)
    if series.candidate and plan.arms[series.candidate].storage and not read:
        yield f'Nothing in "{series.gate}" reads the storage of arm "{series.candidate}".'
