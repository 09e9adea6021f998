"""NVIDIA's cards, live. Run as a module, it prints them as JSON."""

import sys
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml

from seatrial.evidence.host import Accelerator
from seatrial.measure.host import pci
from seatrial.measure.tools import number

_SLOWDOWNS = {
    0x08: "hw_slowdown",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}


def handles() -> list[Any]:
    """Raises if any card is lost, so that the rest never stand for all."""
    return [pynvml.nvmlDeviceGetHandleByIndex(it) for it in range(pynvml.nvmlDeviceGetCount())]


def card(index: int, handle: Any) -> Accelerator:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    bus = _ask(pynvml.nvmlDeviceGetPciInfo, handle)
    reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    remapped = _ask(pynvml.nvmlDeviceGetRemappedRows, handle)
    errors = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    return Accelerator(
        vendor="NVIDIA",
        id=str(index),
        model=_ask(pynvml.nvmlDeviceGetName, handle),
        driver=_ask(pynvml.nvmlSystemGetDriverVersion),
        firmware=_ask(pynvml.nvmlDeviceGetVbiosVersion, handle),
        address=bus and pci.address(bus.busId.decode() if type(bus.busId) is bytes else bus.busId),
        health=remapped and ("row remapping pending or failed" if any(remapped[2:]) else "OK"),
        memory=memory and memory.total,
        memory_used=memory and memory.used,
        use=rates and rates.gpu / 100,
        power=number(_ask(pynvml.nvmlDeviceGetPowerUsage, handle), 1e-3),
        power_limit=number(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle), 1e-3),
        temperature=_ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        ecc_uncorrected=_ask(pynvml.nvmlDeviceGetTotalEccErrors, handle, *errors),
        throttled=None
        if reasons is None
        else [name for bit, name in _SLOWDOWNS.items() if reasons & bit],
    )


def pcie_traffic(handle: Any) -> list[float | None]:
    """Bytes a second that the card received and sent, each over a window of 20 ms."""
    ways = [pynvml.NVML_PCIE_UTIL_RX_BYTES, pynvml.NVML_PCIE_UTIL_TX_BYTES]
    return [number(_ask(pynvml.nvmlDeviceGetPcieThroughput, handle, way), 1000) for way in ways]


def _ask(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


if __name__ == "__main__":
    try:
        pynvml.nvmlInit()
        print(msgspec.json.encode({"nvml": [card(*it) for it in enumerate(handles())]}).decode())
    except pynvml.NVMLError as failure:
        sys.exit(str(failure))
