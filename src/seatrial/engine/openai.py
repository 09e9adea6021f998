"""The OpenAI wire format, for chat and for completions."""

import secrets
import time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from seatrial.engine.backend import Backend, Job, Token
from seatrial.errors import BadInput

_Positive = Annotated[int, Meta(ge=1)]
_TopCount = Annotated[int, Meta(ge=0, le=20)]
Json = dict[str, Any]


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _TextPart(Struct):
    type: Literal["text"]
    text: str


class _Message(Struct):
    role: str
    content: str | list[_TextPart]


class Request(Struct, kw_only=True):
    model: str | None = None
    prompt: str | list[str | Annotated[int, Meta(ge=0, lt=2**32)]] | None = None
    messages: list[_Message] | None = None
    max_tokens: _Positive | None = None
    max_completion_tokens: _Positive | None = None
    temperature: Annotated[float, Meta(ge=0)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    logprobs: bool | _TopCount | None = None
    top_logprobs: _TopCount | None = None
    ignore_eos: bool | None = None
    cache_salt: str | None = None
    n: int | None = None
    stop: Any = None
    tools: Any = None


def parse(body: bytes) -> Request:
    try:
        request = msgspec.json.decode(body, type=Request)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"The request is not valid: {error}") from error
    if request.n not in (None, 1) or request.stop or request.tools:
        raise BadInput("This server does not support n, stop or tools.")
    return request


def job(request: Request, backend: Backend, chat: bool) -> Job:
    if chat:
        messages = [{"role": each.role, "content": _text(each)} for each in request.messages or []]
        prompt = backend.encode_chat(messages) if messages else []
    else:
        prompt = backend.encode(_one_prompt(request.prompt or ""))
    if not prompt:
        raise BadInput(f'"{"messages" if chat else "prompt"}" is missing or empty.')
    limit = backend.card.max_length
    usual = max(1, min(1024, limit - len(prompt))) if chat else 16
    max_tokens = request.max_completion_tokens or request.max_tokens or usual
    if len(prompt) + max_tokens > limit:
        raise BadInput(
            f"{len(prompt)} prompt tokens and {max_tokens} to generate "
            f"exceed this model's context of {limit}."
        )
    return Job(
        prompt,
        max_tokens,
        ignore_eos=bool(request.ignore_eos),
        temperature=1.0 if request.temperature is None else request.temperature,
        top_p=request.top_p or 1.0,
        seed=request.seed,
        top_logprobs=int((request.top_logprobs if chat else request.logprobs) or 0),
        salt=request.cache_salt,
    )


def _one_prompt(prompt: str | list[str | int]) -> str | list[int]:
    match prompt:
        case str(text) | [str(text)]:
            return text
    if any(isinstance(each, str) for each in prompt):
        raise BadInput("This server takes one prompt a request.")
    return list(map(int, prompt))


def _text(message: _Message) -> str:
    content = message.content
    return content if isinstance(content, str) else "".join(part.text for part in content)


class Reply:
    """Builds the chunks of one streamed answer, or the whole of a plain one."""

    def __init__(self, request: Request, chat: bool, model: str, fingerprint: str) -> None:
        self._chat, self._streamed = chat, request.stream
        self._logprobs = request.logprobs is not None and request.logprobs is not False
        kind = f"chat.completion{'.chunk' * bool(request.stream)}" if chat else "text_completion"
        self._header = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{secrets.token_hex(8)}",
            "object": kind,
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": fingerprint,
        }

    def tokens(self, tokens: list[Token], finish: str | None, *, first: bool = True) -> Json:
        text = "".join(token.text for token in tokens)
        choice: Json = {"index": 0, "finish_reason": finish, "logprobs": None}
        if self._chat:
            role = {"role": "assistant"} if first else {}
            choice["delta" if self._streamed else "message"] = role | {"content": text}
        else:
            choice["text"] = text
        if self._logprobs:
            choice["logprobs"] = (_chat_logprobs if self._chat else _text_logprobs)(tokens)
        return self._header | {"choices": [choice]}

    def usage(self, job: Job, generated: int) -> Json:
        usage = {
            "prompt_tokens": len(job.prompt),
            "completion_tokens": generated,
            "total_tokens": len(job.prompt) + generated,
            "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
        }
        return self._header | {"choices": [], "usage": usage}


def _chat_logprobs(tokens: list[Token]) -> Json:
    def entry(name: str, logprob: float) -> Json:
        return {"token": name, "logprob": logprob, "bytes": None}

    return {
        "content": [
            entry(token.name, token.logprob)
            | {"top_logprobs": [entry(*pair) for pair in token.top.items()]}
            for token in tokens
        ]
    }


def _text_logprobs(tokens: list[Token]) -> Json:
    return {
        "tokens": [token.name for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        "top_logprobs": [token.top for token in tokens],
    }


def error(message: str, status: int) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "code": status}}
