"""Sends the texts of many items in one request, and gives each item its own embedding.

A batch is only the way there. Each item has its own attempts and its own place in the journal, and a batch that the
service refuses is halved until the text at fault is alone.
"""

from __future__ import annotations

import asyncio
from bisect import bisect_right
from copy import copy
from itertools import accumulate
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Abort
from fanfold.connectors.batcher import Batcher, BatchPolicy
from fanfold.connectors.http.requests import HttpRequest
from fanfold.connectors.models.budget import budget_of
from fanfold.connectors.models.client import TooLarge, pacer_of, send, unusable, with_retries
from fanfold.connectors.models.requests import Embedding, EmbeddingRequest, Size
from fanfold.runtime.effects import Call
from fanfold.runtime.owned import OwnedTasks, fail_quietly
from fanfold.runtime.retries import PermanentError
from fanfold.runtime.session import Session

_MOST_TEXTS, _MOST_BYTES, _LINGER_SECONDS = 100, 100_000, 0.005
_MAY_BE_FOR_ONE_TEXT = (400, 413, 422, 500)


class _Text(Struct):
    call: Call
    request: EmbeddingRequest
    size: Size
    embedding: asyncio.Future[Embedding]


async def embed(call: Call, request: EmbeddingRequest) -> Embedding:
    if not request.text:
        raise PermanentError("an empty text has no embedding")
    session = call.session
    key = (_Batches, request.service, request.model, request.dimensions)
    batches = session.resource(key, lambda: _Batches(session))
    return await with_retries(call, request.service, lambda: batches.ask(call, request))


class _Batches:
    """Those of one model. Several may be open at once."""

    def __init__(self, session: Session) -> None:
        policy = BatchPolicy(_MOST_TEXTS, _MOST_BYTES, _LINGER_SECONDS, size_of=lambda text: text.size.most)
        self._batcher = Batcher[_Text, None](policy, session.clock, self._start)
        self._sending = OwnedTasks()

    async def ask(self, call: Call, request: EmbeddingRequest) -> Embedding:
        text = _Text(call, request, Size.of_text(request.text), asyncio.get_running_loop().create_future())
        await self._batcher.add([text], None)
        return await text.embedding

    async def aclose(self) -> None:
        await self._batcher.aclose()
        await self._sending.aclose()

    async def _start(self, batch: list[_Text], _: object) -> None:
        self._sending.start(_answer(batch))


async def _answer(batch: list[_Text], pauses: int = limits.MOST_PAUSES) -> None:
    """Asked to wait, a batch takes another turn as it is, or its items would be taken for an outage."""
    if not (batch := [text for text in batch if not text.embedding.done()]):
        return
    rest: list[_Text] = []
    try:
        reserved = 0
        if budget := budget_of(batch[0].call.session):
            sums = list(accumulate(text.size.most for text in batch))
            reserved = await budget.reserve(sums[0], sums[-1])
            fitting = bisect_right(sums, reserved)
            batch, rest = batch[:fitting], batch[fitting:]
        embeddings = await _ask(batch, reserved)
    except (Abort, Exception) as error:
        status = getattr(error, "status", None)
        if (
            pauses
            and status == 429
            and not isinstance(error, PermanentError)
            and vars(error).get("retry_after") is not None
        ):
            await _answer(batch, pauses - 1)
        elif len(batch) > 1 and (isinstance(error, TooLarge) or status in _MAY_BE_FOR_ONE_TEXT):
            await _answer(batch[: len(batch) // 2])
            await _answer(batch[len(batch) // 2 :])
        else:
            for text in batch:
                fail_quietly(text.embedding, copy(error))  # Each recorded failure has an error of its own.
    else:
        for text, embedding in zip(batch, embeddings, strict=True):
            if not text.embedding.done():
                text.embedding.set_result(embedding)
    await _answer(rest)


async def _ask(batch: list[_Text], reserved: int) -> list[Embedding]:
    call, first = batch[0].call, batch[0].request
    request, most = first.for_texts([text.request.text for text in batch]), sum(text.size.most for text in batch)
    pacer = pacer_of(call.session, first.service, first.model)
    reply, billed = await send(call, request, pacer, sum(text.size.likely for text in batch), reserved)
    vectors = _vectors_in(reply, len(batch), request)
    return [
        Embedding(vector=vector, model=reply.get("model", first.model), read=round(billed.read * text.size.most / most))
        for text, vector in zip(batch, vectors, strict=True)
    ]


def _vectors_in(reply: dict[str, Any], count: int, request: HttpRequest) -> list[list[float]]:
    """They may come in any order. Some services leave an index of 0 out."""
    data = reply.get("data")
    entries = [entry for entry in data if isinstance(entry, dict)] if isinstance(data, list) else []
    indices = [entry.get("index") or 0 for entry in entries]
    found = dict(zip(indices if any(indices) else range(len(entries)), entries, strict=True))
    vectors: list[Any] = [found.get(index, {}).get("embedding") for index in range(count)]
    if len(entries) != count or not all(isinstance(vector, list) and vector for vector in vectors):
        raise unusable(request, "did not answer with one embedding for each text")
    return vectors
