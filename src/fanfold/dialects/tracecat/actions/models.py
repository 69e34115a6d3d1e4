"""`ai.action` asks a language model. `fanfold.openai_embeddings` and `fanfold.text_chunker` are fanfold's own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any
from uuid import UUID

from xxhash import xxh3_128_digest

from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range
from fanfold.connectors.catalog import PerItem
from fanfold.connectors.models.chat import complete
from fanfold.connectors.models.chunker import TextChunker
from fanfold.connectors.models.declaration import Embeddings, checked_address
from fanfold.connectors.models.requests import ANSWER_LIMITS, OPENAI, ChatRequest, Completion, ModelService, text_of
from fanfold.connectors.models.shapes import Shape
from fanfold.dialects.tracecat.actions.connectors import MissingSecret, fixed_value, read_arguments
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, ActionSite, Arguments, Lowered
from fanfold.dialects.tracecat.host import abort, hidden
from fanfold.formats.json import compact_json, parse_json
from fanfold.languages.tracecat import Reference
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import Const, Effect, Set, Slot

_CUSTOM = "custom-model-provider"
_ADDRESSES = {
    "openai": OPENAI,
    "anthropic": "https://api.anthropic.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "mistral": "https://api.mistral.ai/v1",
    _CUSTOM: None,
}
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_NAMED_SCHEMAS: dict[str, Any] = {name: {"type": kind} for name, kind in _TYPES.items()}
_NAMED_SCHEMAS |= {f"list[{name}]": {"type": "array", "items": {"type": kind}} for name, kind in _TYPES.items()}
_SETTINGS = {*ANSWER_LIMITS, "temperature", "top_p", "frequency_penalty", "presence_penalty", "stop", "seed"}
_SETTINGS |= {"reasoning_effort", "verbosity"}


@ACTIONS("ai.action", unsimulated="the pipeline's processor is the same call")
class AiAction(Action, frozen=True, kw_only=True):
    """Asks a language model. The result has `output`, `usage`, `duration` and `session_id`."""

    user_prompt: Annotated[str, Doc("The user's message.")]
    instructions: Annotated[str | None, Doc("The system message.")] = None
    model: Annotated[dict[str, Any] | None, Doc("`model_name` and `model_provider`.")] = None
    model_name: Annotated[str | None, Doc("In place of `model`.")] = None
    model_provider: Annotated[
        str | None, Doc("`openai`, `anthropic`, `gemini`, `mistral` or `custom-model-provider`; in place of `model`.")
    ] = None
    output_type: Annotated[
        str | dict[str, Any] | None, Doc("`str`, `int`, `float`, `bool`, `list[...]` of one, or a JSON Schema.")
    ] = None
    model_settings: Annotated[
        dict[str, Any] | None, Doc("Fields of the request, such as `temperature` and `max_tokens`.")
    ] = None
    retries: Annotated[int, Doc("How often an answer of the wrong type is asked for again."), Range(0)] = 3
    max_requests: Annotated[int, Doc("The limit on requests to the model, retries included."), Range(1)] = 45
    enable_thinking: Annotated[bool, Doc("Has no effect; use `reasoning_effort` in `model_settings`.")] = True
    base_url: Annotated[str | None, Doc("In place of the provider's address. It cannot depend on data.")] = None

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        site = arguments.site
        if isinstance(output_type := arguments["output_type"], Const) and output_type.value is not None:
            site.at_load("output_type", _shape_of)
        try:
            service, stored_name = _service(arguments)
        except MissingSecret as missing:
            return missing.lowered
        if arguments.written("model") is None and arguments.written("model_name") is None and not stored_name:
            raise flow_error("`ai.action` needs the argument `model`, or `model_name` and `model_provider`", site.span)
        request, completion = Slot(temporary("request")), Slot(temporary("completion"))
        steps = (
            Set(
                request.name,
                call(cls.request, arguments.instance(), hidden(service), hidden(stored_name), span=site.span),
            ),
            Effect(completion.name, complete, request, site.name, site.span),
        )
        return Lowered(steps, call(_result, request, completion, span=site.span))

    def request(self, service: ModelService, stored_name: str | None) -> ChatRequest:
        name = stored_name or (self.model or {}).get("model_name") or self.model_name
        if not isinstance(name, str):
            raise ItemError("no `model_name` is given")
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        messages.append({"role": "user", "content": self.user_prompt})
        given = (self.model_settings or {}).items()
        settings = {key: value for key, value in given if key in _SETTINGS and value is not None}
        for key in ANSWER_LIMITS:
            if key in settings and not (type(settings[key]) is int and settings[key] > 0):
                raise ItemError(f"`{key}` in `model_settings` must be a whole number above 0")
        shape = None if self.output_type is None else _shape_of(self.output_type)
        return ChatRequest(service, name, messages, settings, shape, min(self.retries, self.max_requests - 1))


def _shape_of(output_type: Any) -> Shape:
    return _shape_in(compact_json(output_type))


@lru_cache(64)
def _shape_in(text: bytes) -> Shape:
    written = parse_json(text)
    if isinstance(written, str):
        if written not in _NAMED_SCHEMAS:
            raise ItemError(f"`output_type` must be a JSON Schema or one of {', '.join(_NAMED_SCHEMAS)}")
        return Shape.of(_NAMED_SCHEMAS[written])
    holder = inner if isinstance(inner := written.get("json_schema"), dict) else written
    schemas = (holder.get("schema"), holder.get("response_schema"), written)
    return Shape.of(next(each for each in schemas if isinstance(each, dict)), str(holder.get("name") or "answer"))


def _result(request: ChatRequest, completion: Completion) -> dict[str, Any]:
    output: Any = text_of(completion)
    if request.shape is not None:
        output = request.shape.value_of(output)
    else:
        with suppress(ItemError):
            output = parse_json(output)
    usage = {
        "requests": completion["requests"],
        "tool_calls": 0,
        "input_tokens": completion["read"],
        "output_tokens": completion["written"],
    }
    session = UUID(bytes=xxh3_128_digest(compact_json(completion)), version=4)  # A resume must give the same.
    return {
        "output": to_plain(output),
        "usage": usage,
        "duration": completion["seconds"],
        "session_id": str(session),
        "message_history": None,
    }


def _service(arguments: Arguments) -> tuple[ModelService, str | None]:
    """Gives the service, and the model's name if the provider's secret has it."""
    site, provider = arguments.site, _provider(arguments)
    prefix = provider.upper().replace("-", "_")

    def secret(key: str, *, optional: bool) -> str | None:
        reference, host = Reference("SECRETS", (provider, f"{prefix}_{key}"), site.span), site.contexts.host
        value = host.secret(reference, site.contexts.environment, optional=optional)
        if value is None and not optional:
            raise MissingSecret(call(abort, Const(host.missing[".".join(reference.keys)])))
        return value

    is_custom = provider == _CUSTOM
    address = fixed_value(site, "base_url", arguments.written("base_url"), site.span_of("base_url"))
    address = address or _ADDRESSES[provider] or secret("BASE_URL", optional=False)
    key = secret("API_KEY", optional=is_custom) or ""
    site.contexts.secrets.append(key)
    try:
        service = ModelService(checked_address(str(address)), key.strip(), site.timeout)
    except ValueError as error:
        raise flow_error(str(error), site.span_of("base_url")) from None
    return service, secret("MODEL_NAME", optional=True) if is_custom else None


def _provider(arguments: Arguments) -> str:
    site, model = arguments.site, arguments.written("model")
    span = site.span_of("model_provider" if model is None else "model")
    if isinstance(model, str):
        model = fixed_value(site, "model", model, span)
    written = model.get("model_provider") if isinstance(model, dict) else arguments.written("model_provider")
    provider = fixed_value(site, "model_provider", written, span)
    if provider is None:
        raise flow_error("`ai.action` needs the argument `model`, or `model_name` and `model_provider`", span)
    if str(provider) not in _ADDRESSES:
        hint = f"fanfold calls {', '.join(_ADDRESSES)}; the last is any OpenAI-compatible service"
        raise unknown("model provider", str(provider), _ADDRESSES, span, hint)
    return str(provider)


def _lowering(declared: type[ChunkAction | EmbedAction]) -> Callable[[ActionSite], Lowered]:
    def lower(site: ActionSite) -> Lowered:
        try:
            action = read_arguments(declared, site)
        except MissingSecret as missing:
            return missing.lowered
        action.check()
        return action.lower(site)

    return lower


class ChunkAction(TextChunker, frozen=True, kw_only=True):
    """Gives the array of the chunks of a text, for a scatter to take."""

    text: Annotated[Any, PerItem("value"), Doc("What to cut.")]

    def lower(self, site: ActionSite) -> Lowered:
        return Lowered((), call(self.chunks, site.contexts.templates.value(self.text), span=site.span))


class EmbedAction(Embeddings, frozen=True, kw_only=True):
    """Gives the embedding of a text, as an array of numbers. The texts of many items go in one request."""

    text_mapping: Annotated[Any, PerItem("value"), Doc("The text.")]

    def lower(self, site: ActionSite) -> Lowered:
        templates, reply = site.contexts.templates, temporary("reply")
        request = call(self.request, templates.value(self.model), templates.value(self.text_mapping), span=site.span)
        effect = Effect(reply, self.perform, request, site.name, site.span)
        return Lowered((effect,), call(self.result, Slot(reply)))


_CHUNKS = Example("{text: '${{ TRIGGER }}', chunk_size: 8, chunk_overlap: 0}", ["one two ", "three"], "one two three")
ACTIONS("fanfold.text_chunker", _CHUNKS, lower=_lowering(ChunkAction))(ChunkAction)
ACTIONS("fanfold.openai_embeddings", lower=_lowering(EmbedAction), unsimulated="it batches items")(EmbedAction)
