"""`--kv-transfer-config` names this module, and its `SeatrialConnector`."""

from seatrial.kv.adapters.vllm.connector import SeatrialConnector

__all__ = ["SeatrialConnector"]
