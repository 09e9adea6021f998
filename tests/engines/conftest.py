import pytest


@pytest.fixture(scope="session", autouse=True)
def _quiet_engines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv("DO_NOT_TRACK", "1")
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        yield
