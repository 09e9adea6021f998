"""`--load-format seatrial`. vLLM imports this through its plugin entry point."""

import copy
import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from vllm.distributed import get_world_group
from vllm.logger import init_logger
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight

from seatrial import weights
from seatrial.errors import BadInput

_log = init_logger("vllm.seatrial")  # vLLM shows only the loggers under its own name.


class Loader(DefaultModelLoader):  # type: ignore[misc]
    """vLLM still finds the files, and checks that every parameter was filled. We read them."""

    counter_before_loading_weights: float

    def __init__(self, load_config: Any) -> None:
        config = copy.copy(load_config)
        config.load_format = "safetensors"
        config.model_loader_extra_config = options = dict(config.model_loader_extra_config or {})
        self._cache = options.pop("cache", os.environ.get(weights.CACHE_VARIABLE))
        super().__init__(config)

    def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, torch.Tensor]]:
        if self.load_config.safetensors_load_strategy == "torchao":
            raise BadInput("torchao weights need vLLM's own loader. Leave out --load-format.")
        files = self._prepare_weights(
            source.model_or_path,
            source.subfolder,
            source.revision,
            False,
            source.allow_patterns_overrides,
        )[1]
        if not self.counter_before_loading_weights:
            self.counter_before_loading_weights = time.perf_counter()
        _log.info("Seatrial is reading %d weight files", len(files))
        for name, tensor in weights.stream(
            sorted(files),
            cache=self._cache,
            select=lambda name, _: not should_skip_weight(name, self.local_expert_ids),
            # Every rank is handed whole tensors, and the page cache lets them share one read.
            direct=get_world_group().world_size == 1,
        ):
            yield source.prefix + name, tensor


def register() -> None:
    register_model_loader("seatrial")(Loader)
