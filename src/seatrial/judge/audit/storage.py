"""Rules on drives, arrays and the paths to them."""

from seatrial.evidence.host import Disk, Drive, Host
from seatrial.judge.audit.finding import Finding, Findings, unchecked
from seatrial.phrase import Phrase

_LEAST_QUEUE = 64
_WORN = 0.8


def local(host: Host) -> list[Drive]:
    return [drive for drive in host.drives or [] if drive.transport in (None, "pcie")]


def subsystems(host: Host) -> dict[str, list[Drive]]:
    found: dict[str, list[Drive]] = {}
    for path in host.drives or []:
        if path.transport not in (None, "pcie") and "nvmexpress.discovery" not in str(
            path.subsystem
        ):
            found.setdefault(path.subsystem or path.name, []).append(path)
    return found


def nvmeof(host: Host) -> Findings:
    for name, paths in subsystems(host).items():
        for path in paths:
            if path.state not in (None, "live"):
                evidence = Phrase(
                    "Path {path} to {subsystem} ({address}) is {state}.",
                    path=path.name,
                    subsystem=name,
                    address=path.address,
                    state=path.state,
                )
                yield Finding(
                    "fail", evidence, Phrase("Check that port of the array, and the way to it.")
                )
        if len({path.address for path in paths}) == 1:
            fix = Phrase("Connect through a second port, with nvme_core.multipath=Y.")
            yield Finding(
                "warn",
                Phrase("{subsystem} has one path, {path}.", subsystem=name, path=paths[0].name),
                fix,
            )
        yield from unchecked(
            Phrase("The state"), [path.name for path in paths if path.state is None]
        )
    silent = [drive.name for drive in host.drives or [] if drive.transport is None]
    yield from unchecked(
        Phrase("The transport"), silent, Phrase("Save nvme list-subsys -o json too.")
    )


def queues(host: Host) -> Findings:
    disks = [disk for disk in host.disks or [] if disk.name.startswith("nvme")]
    for disk in disks:
        if disk.scheduler not in (None, "none"):
            fix = Phrase('Write "none" to /sys/block/{disk}/queue/scheduler.', disk=disk.name)
            yield Finding(
                "warn",
                Phrase(
                    "{disk} has the scheduler {scheduler}.",
                    disk=disk.name,
                    scheduler=disk.scheduler,
                ),
                fix,
            )
    queued: list[Drive | Disk] = [*disks, *(host.drives or [])]
    for each in queued:
        if each.queue_depth and each.queue_depth < _LEAST_QUEUE:
            fix = Phrase("Raise queue/nr_requests, or connect with a larger --queue-size.")
            yield Finding(
                "warn",
                Phrase(
                    "{disk} queues only {depth} requests.", disk=each.name, depth=each.queue_depth
                ),
                fix,
            )


def drives(host: Host) -> Findings:
    for drive in local(host):
        if drive.critical_warning or drive.media_errors or drive.state not in (None, "live"):
            warning, errors, state = (
                Phrase("unknown") if it is None else it
                for it in (drive.critical_warning, drive.media_errors, drive.state)
            )
            evidence = Phrase(
                "{drive} has critical warning {warning}, {errors} media errors and state {state}.",
                drive=drive.name,
                warning=warning,
                errors=errors,
                state=state,
            )
            yield Finding("fail", evidence, Phrase("Have it replaced."))
        elif drive.wear and drive.wear >= _WORN:
            evidence = Phrase(
                "{drive} has used {wear:.0%} of its rated life.", drive=drive.name, wear=drive.wear
            )
            yield Finding(
                "warn", evidence, Phrase("Have it replaced before it takes a cache's writes.")
            )
    silent = [drive.name for drive in local(host) if drive.critical_warning is None]
    yield from unchecked(Phrase("Wear and health"), silent, Phrase("They need nvme-cli, and root."))


def raid(host: Host) -> Findings:
    for disk in host.disks or []:
        if disk.missing_members:
            evidence = Phrase(
                "{disk} ({raid}) lacks {count} of its members.",
                disk=disk.name,
                raid=disk.raid,
                count=disk.missing_members,
            )
            yield Finding(
                "fail", evidence, Phrase("Replace them, and let it rebuild before measuring.")
            )


def gds(host: Host) -> Findings:
    if host.gds is None:
        if host.accelerators is None or any(it.vendor == "NVIDIA" for it in host.accelerators):
            yield Finding(
                "unchecked",
                Phrase("gdscheck did not run."),
                Phrase("Install nvidia-gds to use it."),
            )
        return
    fix = Phrase("Until gdscheck -p says otherwise, cuFile copies through host memory.")
    if not host.gds.verified:
        yield Finding("warn", Phrase("The platform failed gdscheck's verification."), fix)
    elif not host.gds.supported:
        yield Finding("warn", Phrase("gdscheck finds no storage driver that supports it."), fix)
    elif subsystems(host) and "NVMeOF" not in host.gds.supported:
        yield Finding("warn", Phrase("NVMe-oF is in use, and gdscheck finds it unsupported."), fix)
