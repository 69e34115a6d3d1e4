"""Defines `chunk`, `ask` and `embed`. Their options are the fields of the steps that a flow file has for the same."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from msgspec.structs import replace

from fanfold.base.settings import read
from fanfold.connectors.models.chunker import TextChunker
from fanfold.connectors.models.declaration import ADDRESS_VARIABLE, ChatCompletion, Embeddings, ModelStep, as_text
from fanfold.connectors.models.requests import OPENAI, ChatRequest, Completion, text_of
from fanfold.connectors.models.shapes import Shape
from fanfold.connectors.options import located, read_options
from fanfold.dialects.python.calls import with_result
from fanfold.dialects.python.definition import FlowStep, Position
from fanfold.dialects.python.functions import UserFunction
from fanfold.dialects.python.paths import value_at
from fanfold.dialects.python.uris import as_data, pieces_of
from fanfold.plan.build import call, joined, temporary
from fanfold.plan.nodes import BODY, Const, Effect, Expr, Slot, Steps

M = TypeVar("M", bound=ModelStep)
KEY_VARIABLE = "OPENAI_API_KEY"


class ChunkOptions(TypedDict, total=False):
    chunk_size: int
    chunk_overlap: int
    strategy: Literal["recursive_character", "markdown", "token"]
    separators: list[str]
    length_measure: Literal["runes", "graphemes", "utf8", "token"]
    token_encoding: str


class ServiceOptions(TypedDict, total=False):
    server_address: str
    api_key: str
    timeout: float
    tls: Mapping[str, Any]


class EmbedOptions(ServiceOptions, total=False):
    dimensions: int


class AskOptions(ServiceOptions, total=False):
    system_prompt: str | Callable[..., object]
    max_tokens: int
    temperature: float
    top_p: float
    frequency_penalty: float
    presence_penalty: float
    seed: int
    stop: list[str]
    user: str
    schema_retries: int


def check_options(method: str, options: Mapping[str, Any], known: Any, *required: str) -> None:
    if missing := set(required) - options.keys():
        raise TypeError(f"`{method}` needs the option `{min(missing)}`")
    if unknown := options.keys() - {*known.__annotations__, *required}:
        raise TypeError(f"`{method}` has no option `{min(unknown)}`; it has {', '.join(known.__annotations__)}")


class Chunks(UserFunction):
    """What a split that is a `chunk` divides its item by."""

    def __init__(self, text: UserFunction | str, options: Mapping[str, Any]) -> None:
        check_options("chunk", options, ChunkOptions)
        super().__init__(list, "chunk")
        self._text, self._options = text, dict(options)

    def applied(self, item: Expr, at: Position, then: Callable[[Any], Any] | None = None) -> Expr:
        chunker = read(TextChunker, located(self._options, TextChunker, at.span), at.span)
        chunker.check()
        return call(chunker.numbered, _text_in(item, self._text, at), span=at.span)


class AskStep(FlowStep, frozen=True, kw_only=True):
    prompt: UserFunction | str | None
    system_prompt: UserFunction | str | None
    shape: Shape | None
    options: dict[str, Any]
    into: str | None

    def __post_init__(self) -> None:
        if isinstance(self.prompt, str) and len(pieces_of(self.prompt)) == 1:
            hint = "put a `{field}` of the item in it, or give it as `system_prompt` and the item is the prompt"
            raise ValueError(f"this prompt would be the same for every item; {hint}")

    def lower(self, at: Position) -> Steps:
        step = _read_step(ChatCompletion, self.options, at)
        prompt = _filled(self.prompt, at) if self.prompt else _text_in(Slot(BODY), "", at)
        given = self.system_prompt
        system = _text_in(Slot(BODY), given, at) if isinstance(given, UserFunction) else Const(given or "")
        request = call(self._request, Const(step), prompt, system, span=at.span)
        return _asking(step, request, self._answer, self.into, at)

    def _request(self, step: ChatCompletion, prompt: str, system: str) -> ChatRequest:
        return replace(step.request(step.model, prompt, system, None, None, step.user), shape=self.shape)

    def _answer(self, completion: Completion) -> Any:
        return text_of(completion) if self.shape is None else self.shape.value_of(text_of(completion))


class EmbedStep(FlowStep, frozen=True, kw_only=True):
    text: UserFunction | str
    options: dict[str, Any]
    into: str | None

    def lower(self, at: Position) -> Steps:
        step = _read_step(Embeddings, self.options, at)
        request = call(step.request, Const(str(step.model)), _text_in(Slot(BODY), self.text, at), span=at.span)
        return _asking(step, request, step.result, self.into, at)


def _asking(step: ModelStep, request: Expr, result: Callable[[Any], Any], into: str | None, at: Position) -> Steps:
    reply = temporary("reply")
    effect = Effect(reply, step.perform, request, at.name, at.span)
    return with_result((effect,), call(result, Slot(reply), span=at.span), into, at)


def _filled(prompt: UserFunction | str, at: Position) -> Expr:
    if not isinstance(prompt, str):
        return _text_in(Slot(BODY), prompt, at)
    pieces = enumerate(pieces_of(prompt))
    return joined([_text_in(Slot(BODY), piece, at) if number % 2 else Const(piece) for number, piece in pieces])


def has_chunks(steps: Sequence[FlowStep]) -> bool:
    """Tells whether the items after these steps are still those that a `chunk` made."""
    for step in reversed(steps):
        if step.kind not in ("filter", "dedupe") and getattr(step, "into", None) is None:
            return isinstance(getattr(step, "by", None), Chunks)
    return False


def _text_in(item: Expr, where: UserFunction | str, at: Position) -> Expr:
    value = value_at(item, where, at.span) if isinstance(where, str) else where.applied(item, at)
    return call(_as_prompt, value, span=at.span)


def _as_prompt(value: Any) -> str:
    return as_text(value if value is None or isinstance(value, str | bytes) else as_data(value))


def _read_step(declared: type[M], options: dict[str, Any], at: Position) -> M:
    """The key in the environment goes only to the address that the environment gives, or to OpenAI."""
    fields = {"api_key": "", **options}
    if "server_address" not in options:
        fields["server_address"] = os.environ.get(ADDRESS_VARIABLE) or OPENAI
        fields["api_key"] = options.get("api_key", os.environ.get(KEY_VARIABLE, ""))
    if isinstance(seconds := fields.get("timeout"), int | float):
        fields["timeout"] = f"{seconds:f}s"
    if isinstance(stop := fields.get("stop"), str):
        fields["stop"] = [stop]
    return read_options(declared, fields.items(), at.span)
