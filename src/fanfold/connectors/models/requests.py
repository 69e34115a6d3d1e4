"""Defines what is asked of a model and what comes back, as plain data that every dialect uses."""

from __future__ import annotations

from typing import Any, TypedDict

from msgspec import Struct

from fanfold.connectors.http.requests import HttpOptions, HttpRequest
from fanfold.connectors.models.shapes import Shape
from fanfold.connectors.tls import Tls
from fanfold.formats.json import compact_json
from fanfold.runtime.retries import PermanentError
from fanfold.runtime.tokens import Tokens

OPENAI = "https://api.openai.com/v1"
TIMEOUT_SECONDS = 600.0
SCHEMA_RETRIES = 3
ANSWER_LIMITS = ("max_completion_tokens", "max_tokens")

_CHARACTERS_IN_A_TOKEN = 4
_TOKENS_OF_TEMPLATE = 128
"""More than a service puts round the messages, its own system prompt included."""
_TOKENS_OF_IMAGE, _MOST_TOKENS_OF_IMAGE = 800, 50_000


class ModelService(Struct, frozen=True, cache_hash=True):
    address: str
    key: str
    timeout: float | None = TIMEOUT_SECONDS
    tls: Tls | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def post(self, path: str, body: dict[str, Any]) -> HttpRequest:
        base, mark, query = self.address.partition("?")
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        options = HttpOptions(timeout=self.timeout, reply_headers=True, tls=self.tls)
        return HttpRequest("POST", f"{base.rstrip('/')}/{path}{mark}{query}", headers, compact_json(body), options)


class Size(Struct, frozen=True):
    """How many tokens a model will read. Only its own tokenizer could tell exactly."""

    likely: int
    most: int
    """No token is shorter than a byte."""

    @classmethod
    def of_text(cls, text: str) -> Size:
        try:
            size = len(text) if text.isascii() else len(text.encode())
        except UnicodeEncodeError as error:
            raise PermanentError(f"the text has half a surrogate pair, at character {error.start:,}") from None
        return cls(-(-size // _CHARACTERS_IN_A_TOKEN), size + 2)  # Some models mark its start and its end.


class Completion(TypedDict):
    """A good answer, as the journal keeps it."""

    reply: dict[str, Any]
    """The service's whole reply."""
    requests: int
    read: int
    written: int
    seconds: float


class ChatRequest(Struct, frozen=True):
    service: ModelService
    model: str
    messages: list[dict[str, Any]]
    settings: dict[str, Any] = {}
    """Further fields of the request, such as `temperature`."""
    shape: Shape | None = None
    """Without one, any text is an answer."""
    retries: int = SCHEMA_RETRIES
    """How often an answer that does not fit the shape is asked for again."""

    @property
    def identity(self) -> list[Any]:
        """A finished answer stays good when the limit on its length is raised for the sake of another."""
        return [self.service.address, {name: value for name, value in self.body().items() if name not in ANSWER_LIMITS}]

    @property
    def max_tokens(self) -> int | None:
        return self.settings.get(ANSWER_LIMITS[0]) or self.settings.get(ANSWER_LIMITS[1])

    def body(self) -> dict[str, Any]:
        body = {"model": self.model, "messages": self.messages, **self.settings}
        if self.shape is not None:
            body["response_format"] = self.shape.response_format
        return body

    def as_http(self) -> HttpRequest:
        return self.service.post("chat/completions", self.body())

    def size(self) -> Size:
        likely, most = 0, _TOKENS_OF_TEMPLATE
        for message in self.messages:
            content = message.get("content")
            for part in content if isinstance(content, list) else [content]:
                size = _size_of(part)
                likely, most = likely + size.likely, most + size.most
            most += len(compact_json({**message, "content": None}))
        if self.shape is not None:
            most += 2 * len(compact_json(self.shape.response_format))  # A service may spell the schema out.
        return Size(likely, most)

    def estimate(self) -> Tokens:
        """What it is likely to read, and the most that it may write, which is 0 if nothing limits that."""
        return Tokens(self.size().likely + 4 * len(self.messages) + 3, self.max_tokens or 0)

    def mocked(self, answer: Any) -> Completion:
        """Gives the outcome if the model says that: text, or else a value as JSON."""
        if answer is None:
            text = "" if self.shape is None else "{}"
        elif self.shape is None:
            text = answer if isinstance(answer, str) else compact_json(answer).decode()
        else:
            text = self.shape.checked(self.shape.text_of(answer))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        reply = {"object": "chat.completion", "model": self.model, "choices": [choice], "usage": usage}
        return Completion(reply=reply, requests=1, read=0, written=0, seconds=0)


def _size_of(part: Any) -> Size:
    if isinstance(part, dict) and part.get("type") == "image_url":
        return Size(_TOKENS_OF_IMAGE, _MOST_TOKENS_OF_IMAGE)
    return Size.of_text(part if isinstance(part, str) else compact_json(part).decode())


def text_of(completion: Completion) -> str:
    text: str = completion["reply"]["choices"][0]["message"]["content"]
    return text


class Embedding(TypedDict):
    vector: list[float]
    model: str
    read: int
    """Its share of the tokens of its batch."""


class EmbeddingRequest(Struct, frozen=True):
    service: ModelService
    model: str
    text: str
    dimensions: int | None = None

    @property
    def identity(self) -> list[Any]:
        return [self.service.address, self.model, self.text, self.dimensions]

    def for_texts(self, texts: list[str]) -> HttpRequest:
        """Gives one request with these settings for them all."""
        dimensions = {} if self.dimensions is None else {"dimensions": self.dimensions}
        return self.service.post("embeddings", {"model": self.model, "input": texts, **dimensions})

    def as_http(self) -> HttpRequest:
        return self.for_texts([self.text])

    def estimate(self) -> Tokens:
        return Tokens(Size.of_text(self.text).likely)

    def mocked(self, vector: Any) -> Embedding:
        return Embedding(vector=vector or [], model=self.model, read=0)


ModelRequest = ChatRequest | EmbeddingRequest
