"""`text_chunker`, `openai_chat_completion` and `openai_embeddings`.

They give what Redpanda Connect's do: the answer, or the array of numbers. Expanso's jobs instead build `messages` in
the body and read the service's whole reply. Which of the two a flow means is told from how it is written, so that no
data can change it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from fanfold.base.declarations import Example, Usage
from fanfold.base.errors import ItemError
from fanfold.connectors.catalog import parameters_of
from fanfold.connectors.models.chunker import Chunk, TextChunker
from fanfold.connectors.models.declaration import ChatCompletion, Embeddings, ModelStep, checked_messages
from fanfold.connectors.models.requests import ChatRequest, Embedding
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.steps import flagging, new_slot, per_message, reads_batch
from fanfold.languages.bloblang import body_bytes, body_value
from fanfold.languages.bloblang.values import as_body
from fanfold.plan.build import NULL, call, element, is_
from fanfold.plan.nodes import BODY, LINEAGE, METADATA, Const, Each, Effect, Expand, Expr, If, Set, Slot, Steps
from fanfold.runtime.lineage import Lineage, index_path

_REPLACING_BODY = ("mapping", "bloblang", "jq", "jmespath", "result_map")
_READS_CHOICES = r"(?:\.|json\(\")choices\b"
_READS_DATA = r"(?:this\.|json\(\")data\b|\.data\.(?:0|index\(0\))\.embedding\b"


@PROCESSORS(
    "text_chunker",
    Example("{chunk_size: 4, chunk_overlap: 0}", [1234, 56], 123456),
)
class ChunkProcessor(TextChunker, frozen=True, kw_only=True):
    """Replaces each message by the chunks of its text, in the same batch.

    Each has the message's metadata, and `chunk_index`, `chunk_count` and `chunk_parent`.
    """

    def lower(self, component: Component) -> Steps:
        self.check()
        component.flow.decoding.is_needed, caught, chunk = True, new_slot("caught"), Slot(BODY)
        expand = Expand(
            component.name,
            call(self.numbered, CONTENT),
            caught.name,
            (flagging(component, caught),),
            component.span,
            divides=self.description,
            keeps_error=component.dead_letters_failed,
        )
        metadata = Set(METADATA, call(_with_place, Slot(METADATA), chunk, Slot(LINEAGE)))
        unpack = metadata, Set(BODY, call(as_body, element(chunk, "text")))
        return Set(caught.name, NULL), expand, If(is_(caught, NULL), unpack)


def _with_place(metadata: dict[str, Any], chunk: Chunk, lineage: Lineage) -> dict[str, Any]:
    parent = ".".join(map(str, index_path(lineage)[:-1]))
    return {**metadata, "chunk_index": chunk["index"], "chunk_count": chunk["count"], "chunk_parent": parent}


@PROCESSORS(
    "openai_chat_completion",
    doc=ChatCompletion.__doc__,
    calls_out=True,
    simulated=[
        Usage(
            "[branch: {result_map: root.<name>.id = this.id, processors: [openai_chat_completion: "
            "{server_address: <url>, model: small, timeout: 5s, response_format: json, schema_retries: 0}]}]"
        )
    ],
)
class ChatProcessor(ChatCompletion, frozen=True, kw_only=True):
    def lower(self, component: Component) -> Steps:
        step, reply = self.prepared(component.flow.options.environment), new_slot("reply")
        fields = _fields(step, component)
        is_whole = not self.prompt and _is_read_next(_READS_CHOICES, component)
        if is_whole or (not self.prompt and re.search(r"\broot\.messages\b", component.span.source.text)):
            request = call(step.for_body, *(fields | {"prompt": Slot(BODY)}).values())
        else:
            request = call(step.request, *fields.values())
        result = element(reply, "reply") if is_whole else call(as_body, call(step.result, reply))
        return _asking(component, Effect(reply.name, step.perform, request, component.name, component.span), result)

    def for_body(self, model: str, body: Any, system_prompt: str, history: Any, image: Any, user: str) -> ChatRequest:
        """A body that has `messages` is the conversation."""
        try:
            value = body_value(body)
        except ItemError:
            value = None
        if not isinstance(value, dict) or "messages" not in value:
            return self.request(model, body_bytes(body), system_prompt, history, image, user)
        earlier = [] if history is None else checked_messages(history, "`history`")
        return self.conversation(
            model, system_prompt, earlier + checked_messages(value["messages"], "`messages`"), user
        )


@PROCESSORS(
    "openai_embeddings", doc=Embeddings.__doc__, calls_out=True, unsimulated="it sends many items in one request"
)
class EmbeddingsProcessor(Embeddings, frozen=True, kw_only=True):
    def lower(self, component: Component) -> Steps:
        step, reply = self.prepared(component.flow.options.environment), new_slot("reply")
        request = call(step.request, *_fields(step, component).values())
        result = call(_as_whole_reply if _is_read_next(_READS_DATA, component) else step.result, reply)
        return _asking(component, Effect(reply.name, step.perform, request, component.name, component.span), result)


def _as_whole_reply(embedding: Embedding) -> dict[str, Any]:
    """Gives what the service would have answered for this text alone."""
    data = [{"object": "embedding", "index": 0, "embedding": embedding["vector"]}]
    usage = {"prompt_tokens": embedding["read"], "total_tokens": embedding["read"]}
    return {"object": "list", "data": data, "model": embedding["model"], "usage": usage}


def _fields(step: ModelStep, component: Component) -> dict[str, Expr]:
    component.flow.decoding.is_needed = True

    def lowered(name: str) -> Expr:
        written = getattr(step, name)
        if step.is_expression(name) and written:
            return component.flow.bloblang.query(written).value
        if written:
            return component.text(written)
        return CONTENT if name == step.subject else NULL if step.is_expression(name) else Const("")

    return {name: lowered(name) for name in parameters_of(step.request)}


def _asking(component: Component, effect: Effect, result: Expr) -> Steps:
    """The messages of a batch ask at once."""
    steps = per_message(component, effect, Set(BODY, result))
    return steps if reads_batch([effect]) else (Each(steps, None),)


def _is_read_next(pattern: str, component: Component) -> bool:
    """Searches the processors that follow, up to the first that replaces the body."""
    for written, start in component.followed_by:
        for entry in written[start:]:
            if any(re.search(pattern, text) for text in _texts_in(entry)):
                return True
            if isinstance(entry, dict) and not entry.keys().isdisjoint(_REPLACING_BODY):
                return False
    return False


def _texts_in(written: Any) -> Iterator[str]:
    """A `result_map` further on reads the result of its own branch."""
    if isinstance(written, str):
        yield written
    elif isinstance(written, dict):
        own = {"result_map", "processors"} if "processors" in written and "result_map" in written else ()
        yield from _texts_in([value for key, value in written.items() if key not in own])
    elif isinstance(written, list):
        for entry in written:
            yield from _texts_in(entry)
