"""A real model through Transformers, on whatever device torch has."""

import asyncio
import os
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2
import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    DynamicCache,
    GenerationConfig,
    PreTrainedModel,
)
from transformers.utils import logging

from seatrial import weights
from seatrial.engine.backend import Card, Job, Token
from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.kv.adapters.transformers import PrefixCache, sample

_SEQUENCES = 16  # More requests than this wait, which bounds the memory that KV takes.
_PREFILL_TOKENS = 2048


class TransformersBackend:
    """One thread runs the model, and sequences take turns at it a step at a time. No batching."""

    def __init__(
        self, folder: Path, tiers: str | None, *, device: str | None, dtype: Dtype | None
    ) -> None:
        if dtype == "fp8":
            raise BadInput("--dtype fp8 is for --emulated. Use float32, float16 or bfloat16.")
        logging.disable_progress_bar()
        try:
            where = torch.device(device or torch.accelerator.current_accelerator(True) or "cpu")
            # Most CPUs have no 16-bit arithmetic, and emulate it several times slower.
            precision = dtype or ("float32" if where.type == "cpu" else "auto")
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = _load(folder, precision).to(where)
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            raise BadInput(f"Could not load the model in {folder}: {error}") from error
        config = self._model.config.get_text_config()
        ends = self._model.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._compute = ThreadPoolExecutor(1, "seatrial-model")
        self._seats = asyncio.Semaphore(_SEQUENCES)

        self._compute.submit(sample, self._model).result()  # Warms that thread up.
        self._prefixes = PrefixCache(self._model, tiers) if tiers else None
        self.store = self._prefixes.store if self._prefixes else None
        self.card = Card(
            emulated=False,
            device=str(self._model.device),
            dtype=str(self._model.dtype).removeprefix("torch."),
            kv_bytes_per_token=self._prefixes.bytes_per_token if self._prefixes else None,
            max_length=config.max_position_embeddings,
        )

    def encode(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            return list(self._tokenizer.encode(prompt, verbose=False))
        if max(prompt, default=0) >= len(self._tokenizer):
            raise BadInput(f"Token ids must be below {len(self._tokenizer)}.")
        return prompt

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        try:
            tokens = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=False
            )
        except (ValueError, jinja2.TemplateError) as error:
            raise BadInput(f"The chat template refused these messages: {error}") from error
        return list(tokens)

    async def generate(self, job: Job) -> AsyncGenerator[Token, None]:
        run = asyncio.get_running_loop().run_in_executor
        async with self._seats:
            cache = DynamicCache(config=self._model.config)
            if self._prefixes:
                cache = await asyncio.to_thread(self._prefixes.restore, job.prompt, job.salt)
            job.cached_tokens = cache.get_seq_length()
            sampler = torch.Generator()
            sampler.manual_seed(sampler.seed() if job.seed is None else job.seed)
            pending, answer, shown = job.prompt[job.cached_tokens :], list[int](), 0
            while len(answer) < job.max_tokens:
                logprobs = await run(self._compute, self._forward, pending, cache)
                chosen = _sample(logprobs, job, sampler)
                ends = chosen in self._ends and not job.ignore_eos
                answer.append(chosen)
                text = self._tokenizer.decode(answer, skip_special_tokens=not job.ignore_eos)
                if not ends and len(answer) < job.max_tokens:
                    text = text.rstrip("\ufffd")  # The rest of that character is yet to come.
                if self._prefixes and len(answer) == 1:
                    # Queued now, so a reset that follows the answer waits for it.
                    saving = run(self._compute, self._prefixes.save, job.prompt, cache, job.salt)
                yield self._token(chosen, text[shown:], logprobs, job.top_logprobs, ends)
                if ends:
                    break
                pending, shown = [chosen], max(shown, len(text))
            if self._prefixes:
                await saving

    async def finish_saves(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._compute, lambda: None)
        if self._prefixes:
            await asyncio.to_thread(self._prefixes.wait)

    def _forward(self, tokens: list[int], cache: DynamicCache) -> torch.Tensor:
        with torch.no_grad():
            for start in range(0, len(tokens), _PREFILL_TOKENS):
                chunk = torch.tensor([tokens[start : start + _PREFILL_TOKENS]]).to(
                    self._model.device
                )
                output = self._model(chunk, cache=cache, use_cache=True, logits_to_keep=1)
            return torch.log_softmax(output.logits[0, -1].float(), dim=0).cpu()

    def _token(self, chosen: int, text: str, logprobs: torch.Tensor, top: int, ends: bool) -> Token:
        name = self._tokenizer.convert_ids_to_tokens
        values, indices = logprobs.topk(top)
        ranked = dict(zip(map(str, name(indices.tolist())), values.tolist(), strict=True))
        return Token(text, str(name(chosen)), float(logprobs[chosen]), ranked, ends)


def _load(folder: Path, dtype: str) -> PreTrainedModel:
    config = AutoConfig.from_pretrained(folder)
    # The Auto class takes no tensors, so it only picks the class that does.
    with torch.device("meta"):
        blank = AutoModelForCausalLM.from_config(config)
    generation = blank.generation_config
    if (folder / "generation_config.json").exists():
        generation = GenerationConfig.from_pretrained(folder)
    tensors = weights.load(folder, cache=os.environ.get(weights.CACHE_VARIABLE))
    return type(blank).from_pretrained(
        None, config=blank.config, state_dict=tensors, dtype=dtype, generation_config=generation
    )


def _sample(logprobs: torch.Tensor, job: Job, sampler: torch.Generator) -> int:
    if job.temperature < 1e-5:
        return int(logprobs.argmax())
    shares, tokens = torch.softmax(logprobs / job.temperature, dim=0).sort(descending=True)
    shares[shares.cumsum(0) - shares >= job.top_p] = 0
    return int(tokens[torch.multinomial(shares, 1, generator=sampler)])
