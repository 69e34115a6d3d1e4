"""Sends one request to a model: in its turn, with its tokens counted, and with a refusal told apart by its cause."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.http.calls import refusal
from fanfold.connectors.http.client import caller_of
from fanfold.connectors.http.outgoing import name_of, origin_of
from fanfold.connectors.http.requests import SUCCESS, HttpReply, HttpRequest
from fanfold.connectors.models.budget import budget_of
from fanfold.connectors.models.pacing import Pacer, Turn
from fanfold.connectors.models.requests import OPENAI, TIMEOUT_SECONDS, ModelService
from fanfold.formats.json import parse_json
from fanfold.runtime.effects import Call
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.retries import Attempts, Backoff, ConnectError, PermanentError, RetryPolicy, is_transient
from fanfold.runtime.services import ServiceCall
from fanfold.runtime.session import Session
from fanfold.runtime.tokens import Tokens

T = TypeVar("T")

_SPENT_QUOTA = rb"insufficient_quota|billing_hard_limit_reached|credit balance is too low"
_PAYMENT_REQUIRED, _TOO_MANY_REQUESTS, _GATEWAY_TIMEOUT = 402, 429, 504
_PACED_WAIT_SECONDS = 0.01
"""After a refusal that the pacer can explain. It is the pacer that then holds the request back."""


class TooLarge(PermanentError):
    """The request is larger than the service's whole limit on tokens, so no wait can help."""


def _may_repeat(error: Exception) -> bool:
    """A request that timed out may still be answered and billed."""
    is_slow = isinstance(error, ItemError) and error.kind == "timeout" and not isinstance(error, ConnectError)
    return is_transient(error) and not is_slow


_RETRIES = RetryPolicy(retries=3, backoff=Backoff(0.5, longest=30), on=_may_repeat, pauses=limits.MOST_PAUSES)


async def with_retries(call: Call, service: ModelService, attempt: Callable[[], Awaitable[T]]) -> T:
    """Makes the attempts through the service's circuit breaker."""
    if service.address == OPENAI and not service.key:
        raise PermanentError("OpenAI needs an API key, and none is set", kind="target")
    limiter = limiters_of(call.session)[origin_of(service.address).service]
    attempts = Attempts(_RETRIES, call.session.clock)
    try:
        return await ServiceCall(limiter, attempts, call, call.site.on_outage).run(attempt)
    except ItemError as error:
        error.attempts = attempts.number
        raise


def pacer_of(session: Session, service: ModelService, model: str) -> Pacer:
    """Limits belong to an account's use of one model."""
    return session.resource((Pacer, service.address, service.key, model), Pacer)


async def send(
    call: Call, request: HttpRequest, pacer: Pacer, cost: int, reserved: int
) -> tuple[dict[str, Any], Tokens]:
    """Gives the reply and what it was billed. `cost` counts toward the rate limit, and `reserved` is the budget's."""
    session = call.session
    turn = Turn(pacer, cost, session.clock.now)
    billed: Tokens | None = None
    try:
        reply = await caller_of(session).exchange(request, _keyed_by_body(call, request), turn)
        if reply["status"] not in SUCCESS and reply["status"] != _GATEWAY_TIMEOUT:
            billed = Tokens()
        answer = _answer_in(reply, request, turn, session)
        if (billed := _usage_in(answer)) is not None:
            session.tokens.add(billed)
        return answer, billed or Tokens()
    except ConnectError:
        billed = Tokens()
        raise
    finally:
        if budget := budget_of(session):
            budget.release(reserved, Tokens() if turn.sent is None else billed)


def _keyed_by_body(call: Call, request: HttpRequest) -> Call:
    """One call may send several requests, and no two different ones may share an `Idempotency-Key`."""
    return replace(call, salt=f"{call.salt} {xxh3_64_hexdigest(request.body or b'')}")


def _answer_in(reply: HttpReply, request: HttpRequest, turn: Turn, session: Session) -> dict[str, Any]:
    error = None if reply["status"] in SUCCESS else _error_for(reply, request, session)
    is_throttled = error is not None and error.status == _TOO_MANY_REQUESTS
    now = session.clock.now()
    turn.observe(reply["headers"], now, refused=is_throttled)
    if error is None:
        try:
            answer = parse_json(reply["body"])
        except ItemError:
            answer = None
        if isinstance(answer, dict):
            return answer
        raise unusable(request, "answered with no JSON object; is that the address of an OpenAI-compatible API?")
    if is_throttled and vars(error)["retry_after"] is None and turn.next_turn() > now:
        vars(error)["retry_after"] = _PACED_WAIT_SECONDS
    raise error


def _error_for(reply: HttpReply, request: HttpRequest, session: Session) -> ItemError:
    """A spent quota and a request that can never fit both come as a 429, for which a wait would be the usual cure."""
    error = refusal(request, reply)
    del vars(error)["reply"]  # A stored failure must not keep the body.
    status, body = reply["status"], reply["body"]
    if status == _PAYMENT_REQUIRED or (status in (400, 403, _TOO_MANY_REQUESTS) and re.search(_SPENT_QUOTA, body)):
        message = f"the account's quota is spent: {error.message}"
        if not session.options.breaker:
            return PermanentError(message, kind="http")
        session.open_calls_grace = request.options.timeout or TIMEOUT_SECONDS  # Their answers are paid for.
        session.abort(Abort(message))
    if status == _TOO_MANY_REQUESTS and re.search(rb"(?i)request too large", body):
        return TooLarge(
            f"this request can never fit the limit; shorten it or lower max_tokens: {error.message}", kind="http"
        )
    return error


def _usage_in(answer: dict[str, Any]) -> Tokens | None:
    usage = answer.get("usage")
    if not isinstance(usage, dict):
        return None
    read, written, total = (_count(usage.get(f"{name}_tokens")) for name in ("prompt", "completion", "total"))
    if "choices" not in answer:
        return Tokens(max(read, total)) or None
    return Tokens(read, max(written, total - read)) or None  # Some services count reasoning only in the total.


def _count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 0


def unusable(request: HttpRequest, problem: str) -> ItemError:
    """Its status says that the service has given its verdict, so a retry asks anew and under another key."""
    return PermanentError(f"{name_of(request)} {problem}", kind="http", status=200)
