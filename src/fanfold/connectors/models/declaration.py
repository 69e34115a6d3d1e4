"""Declares the model steps once. Each dialect derives its own spelling from these classes."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings
from fanfold.connectors.catalog import Connector, PerItem
from fanfold.connectors.fields import Duration, TlsSettings, Unsupported
from fanfold.connectors.http.outgoing import origin_of
from fanfold.connectors.models.chat import complete
from fanfold.connectors.models.embeddings import embed
from fanfold.connectors.models.requests import (
    OPENAI,
    SCHEMA_RETRIES,
    TIMEOUT_SECONDS,
    ChatRequest,
    Completion,
    Embedding,
    EmbeddingRequest,
    ModelService,
    text_of,
)
from fanfold.connectors.models.shapes import Shape
from fanfold.formats.json import compact_json, parse_json

ADDRESS_VARIABLE = "OPENAI_BASE_URL"

_Text = Annotated[str, PerItem()]
_Value = Annotated[str, PerItem("value")]
_SETTINGS = ("max_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "stop")
_IMAGE_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def checked_address(address: str) -> str:
    """Raises ValueError."""
    try:
        origin_of(address := str(address).strip())
    except ItemError as error:
        raise ValueError(error.message) from None
    return address


def _schema(written: Any) -> Any:
    try:
        schema = parse_json(str(written)) if isinstance(written, str) else plain(written)
        if not isinstance(schema, dict):
            raise ItemError("a JSON Schema must be an object")
        Shape(schema).check()
    except ItemError as error:
        raise ValueError(error.message) from None
    return schema


class ModelStep(Connector, frozen=True, kw_only=True):
    """The fields that say which model to ask, and where."""

    subject: ClassVar[str]
    """The field that stands for the item's body unless the flow sets it."""

    model: Annotated[_Text, Doc("The model's name.")]
    server_address: Annotated[
        str,
        Parsed(checked_address),
        Doc("The base URL of any OpenAI-compatible API."),
    ] = OPENAI
    api_key: Annotated[str, Secret, Doc("Sent as a bearer token. A local server may need none.")] = ""
    timeout: Annotated[Duration, Doc("How long to wait for a reply. A request that times out is not repeated.")] = (
        TIMEOUT_SECONDS
    )
    tls: Annotated[TlsSettings, Doc("TLS settings, such as your own root or client certificates.")] = TlsSettings()

    @cached_property
    def service(self) -> ModelService:
        return ModelService(self.server_address, str(self.api_key).strip(), self.timeout or None, self.tls.lower())

    def prepared(self, environment: Mapping[str, str]) -> Self:
        """Gives the step once it is checked, with the address from the environment if the flow names none."""
        step = self
        if "server_address" not in self.written and (address := environment.get(ADDRESS_VARIABLE)):
            try:
                step = replace(self, server_address=checked_address(address)).read_from(self.written)
            except ValueError as error:
                raise flow_error(f"{ADDRESS_VARIABLE}: {error}", self.span()) from None
        step.check()
        return step

    def is_expression(self, name: str) -> bool:
        return name in ("history", "image", "text_mapping")

    def check(self) -> None:
        if self.service.address == OPENAI and "api_key" not in self.written:
            raise flow_error("OpenAI needs an API key", self.span(), "give one, or the address of another service")

    @property
    def has_result(self) -> bool:
        return True


class JsonSchema(Settings, frozen=True, kw_only=True):
    name: Annotated[str, Doc("What the model is told that the schema is called.")] = "answer"
    description: Annotated[str, Doc("What the model is told that it is for.")] = ""
    schema: Annotated[Any, Parsed(_schema, str | dict[str, Any]), Doc("The schema, as JSON text or as a map.")]


class ChatCompletion(ModelStep, frozen=True, kw_only=True):
    """Asks a chat model, and gives its answer. One that is cut off, refused or filtered fails its item."""

    subject: ClassVar[str] = "prompt"

    prompt: Annotated[_Text, Doc("The user's message; by default the body.")] = ""
    system_prompt: Annotated[_Text, Doc("The system message.")] = ""
    history: Annotated[_Value, Doc("Gives the earlier messages, each an object with `role` and `content`.")] = ""
    image: Annotated[_Value, Doc("Gives the bytes of an image to send with the prompt.")] = ""
    user: Annotated[_Text, Doc("Tells the service which of your users this is for.")] = ""
    max_tokens: Annotated[int | None, Doc("The longest answer."), Range(1)] = None
    temperature: Annotated[float | None, Doc("Higher is more random."), Range(0, 2)] = None
    top_p: Annotated[float | None, Doc("The share of probability that tokens are drawn from."), Range(0, 1)] = None
    frequency_penalty: Annotated[
        float | None, Doc("Penalises tokens by how often they have appeared."), Range(-2, 2)
    ] = None
    presence_penalty: Annotated[float | None, Doc("Penalises tokens that have appeared at all."), Range(-2, 2)] = None
    seed: Annotated[int | None, Doc("Asks for repeatable answers.")] = None
    stop: Annotated[list[str], Doc("Texts at which the answer ends.")] = []
    response_format: Annotated[
        Literal["text", "json", "json_schema"] | None,
        Doc("JSON is checked and parsed. By default `json_schema` if one is given, and otherwise `text`."),
    ] = None
    json_schema: Annotated[JsonSchema | None, Doc("What the answer must fit.")] = None
    schema_retries: Annotated[
        int, Doc("How many times to ask again if the answer is not JSON or breaks the schema."), Range(0, 20)
    ] = SCHEMA_RETRIES
    schema_registry: Unsupported = None
    tools: Unsupported = None

    @cached_property
    def shape(self) -> Shape | None:
        given = self.json_schema
        if self.response_format in ("text", "json"):
            return Shape() if self.response_format == "json" else None
        if given is None and self.response_format is not None:
            raise flow_error("this response format needs a JSON Schema", self.span("response_format"))
        return None if given is None else Shape(given.schema, str(given.name), str(given.description))

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {name: plain(value) for name in _SETTINGS if (value := getattr(self, name)) not in (None, [])}

    def check(self) -> None:
        super().check()
        _ = self.shape

    def request(self, model: str, prompt: Any, system_prompt: str, history: Any, image: Any, user: str) -> ChatRequest:
        content: Any = as_text(prompt)
        if self.image:
            content = [{"type": "text", "text": content}, {"type": "image_url", "image_url": {"url": _as_url(image)}}]
        earlier = [] if history is None else checked_messages(history, "`history`")
        return self.conversation(model, system_prompt, [*earlier, {"role": "user", "content": content}], user)

    def conversation(self, model: str, system_prompt: str, messages: list[Any], user: str) -> ChatRequest:
        if system_prompt:
            messages = [{"role": "system", "content": system_prompt}, *messages]
        settings = self.settings | {"user": user} if user else self.settings
        return ChatRequest(self.service, model, messages, settings, self.shape, self.schema_retries)

    perform = staticmethod(complete)

    def result(self, reply: Completion) -> Any:
        return text_of(reply) if self.shape is None else self.shape.value_of(text_of(reply))


class Embeddings(ModelStep, frozen=True, kw_only=True):
    """Gives the embedding of a text, as an array of numbers. The texts of many items go in one request."""

    subject: ClassVar[str] = "text_mapping"

    text_mapping: Annotated[_Value, Doc("Gives the text; by default the body.")] = ""
    dimensions: Annotated[int | None, Doc("The length of each embedding, if the model can vary it."), Range(1)] = None

    def request(self, model: str, text_mapping: Any) -> EmbeddingRequest:
        return EmbeddingRequest(self.service, model, as_text(text_mapping), self.dimensions)

    perform = staticmethod(embed)

    def result(self, reply: Embedding) -> Any:
        return reply["vector"]


def as_text(value: Any) -> str:
    """Anything but text is sent as JSON. Null is far more likely a misspelt field than something to pay for."""
    if isinstance(value, str):
        return value
    if value is None:
        raise ItemError("there is no text, only null")
    try:
        return (value if isinstance(value, bytes) else compact_json(value)).decode()
    except UnicodeDecodeError as error:
        raise ItemError(f"the text is not UTF-8, at byte {error.start:,}") from None


def checked_messages(value: Any, name: str) -> list[dict[str, Any]]:
    """Bytes would be sent as base64, so they become text."""
    if not isinstance(value, list) or not all(isinstance(each, dict) and "role" in each for each in value):
        raise ItemError(f"{name} must be an array of objects, each with `role` and `content`")
    return [
        each | {"content": as_text(each["content"])} if type(each.get("content")) is bytes else each for each in value
    ]


def _as_url(image: Any) -> str:
    data = image if isinstance(image, bytes) else b""
    kind = next((kind for start, kind in _IMAGE_TYPES.items() if data.startswith(start)), None)
    if kind is None:
        raise ItemError("`image` must give the bytes of a PNG, JPEG, GIF or WebP file")
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
