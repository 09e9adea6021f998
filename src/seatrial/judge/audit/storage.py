"""Rules on drives, arrays and the paths to them."""

from seatrial.evidence.host import Disk, Drive, Host
from seatrial.judge.audit.finding import Finding, Findings, unchecked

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
                evidence = f"Path {path.name} to {name} ({path.address}) is {path.state}."
                yield Finding("fail", evidence, "Check that port of the array, and the way to it.")
        if len({path.address for path in paths}) == 1:
            fix = "Connect through a second port, with nvme_core.multipath=Y."
            yield Finding("warn", f"{name} has one path, {paths[0].name}.", fix)
        yield from unchecked("The state", [path.name for path in paths if path.state is None])
    silent = [drive.name for drive in host.drives or [] if drive.transport is None]
    yield from unchecked("The transport", silent, "Save nvme list-subsys -o json too.")


def queues(host: Host) -> Findings:
    disks = [disk for disk in host.disks or [] if disk.name.startswith("nvme")]
    for disk in disks:
        if disk.scheduler not in (None, "none"):
            fix = f'Write "none" to /sys/block/{disk.name}/queue/scheduler.'
            yield Finding("warn", f"{disk.name} has the scheduler {disk.scheduler}.", fix)
    queued: list[Drive | Disk] = [*disks, *(host.drives or [])]
    for each in queued:
        if each.queue_depth and each.queue_depth < _LEAST_QUEUE:
            fix = "Raise queue/nr_requests, or connect with a larger --queue-size."
            yield Finding("warn", f"{each.name} queues only {each.queue_depth} requests.", fix)


def drives(host: Host) -> Findings:
    for drive in local(host):
        if drive.critical_warning or drive.media_errors or drive.state not in (None, "live"):
            evidence = (
                f"{drive.name} has critical warning {drive.critical_warning}, "
                f"{drive.media_errors} media errors and state {drive.state}."
            )
            yield Finding("fail", evidence.replace("None", "unknown"), "Have it replaced.")
        elif drive.wear and drive.wear >= _WORN:
            evidence = f"{drive.name} has used {drive.wear:.0%} of its rated life."
            yield Finding("warn", evidence, "Have it replaced before it takes a cache's writes.")
    silent = [drive.name for drive in local(host) if drive.critical_warning is None]
    yield from unchecked("Wear and health", silent, "They need nvme-cli, and root.")


def raid(host: Host) -> Findings:
    for disk in host.disks or []:
        if disk.missing_members:
            evidence = f"{disk.name} ({disk.raid}) lacks {disk.missing_members} of its members."
            yield Finding("fail", evidence, "Replace them, and let it rebuild before measuring.")


def gds(host: Host) -> Findings:
    if host.gds is None:
        if host.accelerators is None or any(it.vendor == "NVIDIA" for it in host.accelerators):
            yield Finding("unchecked", "gdscheck did not run.", "Install nvidia-gds to use it.")
        return
    fix = "Until gdscheck -p says otherwise, cuFile copies through host memory."
    if not host.gds.verified:
        yield Finding("warn", "The platform failed gdscheck's verification.", fix)
    elif not host.gds.supported:
        yield Finding("warn", "gdscheck finds no storage driver that supports it.", fix)
    elif subsystems(host) and "NVMeOF" not in host.gds.supported:
        yield Finding("warn", "NVMe-oF is in use, and gdscheck finds it unsupported.", fix)
