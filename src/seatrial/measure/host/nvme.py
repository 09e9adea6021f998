"""What nvme-cli prints as JSON: list, list -v, list-subsys and smart-log."""

import re
from typing import Any

from seatrial.evidence.host import Drive, Host
from seatrial.measure.tools import number, whole, word


def listing(value: Any) -> Host | None:
    """Releases nest controllers differently, so each is known by its own keys."""
    drives: dict[str, Drive] = {}
    subsystem = None

    def visit(node: Any) -> None:
        nonlocal subsystem  # An old list-subsys gives the name beside the paths, not above them.
        if isinstance(node, dict):
            subsystem = node.get("NQN") or node.get("SubsystemNQN") or subsystem
            given = node.get("Controller") or node.get("DevicePath") or node.get("Name")
            if name := re.search(r"nvme\d+", str(given)):
                drive = drives.setdefault(name[0], _drive(name[0], node, subsystem))
                sizes = [whole(it.get("PhysicalSize")) for it in node.get("Namespaces", [node])]
                drive.capacity = sum(filter(None, [drive.capacity, *sizes])) or None
                return
        if isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                visit(child)

    visit(value)
    return Host(drives=list(drives.values())) if drives else None


def _drive(name: str, node: dict[str, Any], subsystem: str | None) -> Drive:
    return Drive(
        name,
        model=word(node.get("ModelNumber")),
        firmware=word(node.get("Firmware")),
        transport=word(node.get("Transport")),
        address=word(node.get("Address")),
        state=word(node.get("State")),
        subsystem=word(subsystem),
    )


def smart_log(value: Any, name: str) -> Host | None:
    if not (isinstance(value, dict) and {"critical_warning", "media_errors"} <= value.keys()):
        return None
    warning, kelvin = value["critical_warning"], number(value.get("temperature"))
    named = re.search(r"nvme\d+", name)
    drive = Drive(
        named[0] if named else name,
        wear=number(value.get("percent_used", value.get("percentage_used")), 0.01),
        temperature=kelvin - 273 if kelvin else None,
        critical_warning=whole(warning.get("value") if isinstance(warning, dict) else warning),
        media_errors=whole(value["media_errors"]),
    )
    return Host(drives=[drive])
