"""Gets one good answer from a chat model, or fails the item."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.connectors.http.requests import HttpRequest
from fanfold.connectors.models.budget import Budget, budget_of
from fanfold.connectors.models.client import TooLarge, pacer_of, send, unusable, with_retries
from fanfold.connectors.models.requests import ANSWER_LIMITS, ChatRequest, Completion
from fanfold.runtime.effects import Call
from fanfold.runtime.tokens import Tokens

_CUT_OFF = ("length", "model_length", "max_tokens")
_ROOMY_CAP, _SMALLEST_CAP, _GROWTH = 4096, 256, 4
_ANSWERS_TO_JUDGE_BY = 10
_EXCERPT_CHARACTERS = 200


class _Habits:
    """What has been learnt of the model of one step."""

    def __init__(self) -> None:
        self.answers = self.longest = 0
        self.refuses_max_tokens = False
        """It wants `max_completion_tokens`, as OpenAI's reasoning models do. Many other services ignore that field."""


async def complete(call: Call, request: ChatRequest) -> Completion:
    began, asking = call.session.clock.now(), _Asking(call, request)
    reply, shape = await asking.whole_answer(request), request.shape
    answers = 1
    while shape is not None:
        message = reply["choices"][0]["message"]
        try:
            message["content"] = shape.checked(message["content"])
            break
        except ItemError as fault:
            if answers > request.retries:
                problem = f"gave no usable answer in {answers} tries: {fault.message}: {_excerpt(message['content'])}"
                error = unusable(asking.sent, problem)
                error.attempts = answers
                raise error from None
            wrong = {"role": "assistant", "content": message["content"]}
            correction = {"role": "user", "content": shape.correction(fault)}
        reply = await asking.whole_answer(replace(request, messages=[*request.messages, wrong, correction]))
        answers += 1
    billed, seconds = asking.billed, round(call.session.clock.now() - began, 3)
    return Completion(reply=reply, requests=asking.requests, read=billed.read, written=billed.written, seconds=seconds)


class _Asking:
    """The requests that one call makes.

    Under a budget, an answer with no `max_tokens` gets a cap. That cap is not the flow's, so it fails no item: an
    answer that it cuts off is asked for again with a larger one, and a cap that the service refuses is lowered.
    """

    sent: HttpRequest

    def __init__(self, call: Call, request: ChatRequest) -> None:
        session = call.session
        self._call, self._request, self._budget = call, request, budget_of(session)
        self._pacer = pacer_of(session, request.service, request.model)
        self._habits = session.resource((_Habits, call.site.name, request.model), _Habits)
        self.requests, self.billed = 0, Tokens()
        self._cap = self._too_small = self._written = 0
        self._ceiling: int | None = None
        self._has_sent_max_tokens = False

    async def whole_answer(self, request: ChatRequest) -> dict[str, Any]:
        self._request = request
        while True:
            try:
                reply = await with_retries(self._call, request.service, self._attempt)
            except ItemError as error:
                if self._adapts_to(error):
                    continue
                raise
            if not self._was_cut_by_cap(reply):
                break
            self._too_small = self._cap
        if problem := _problem_with(reply, request.max_tokens):
            raise unusable(self.sent, problem)
        self._habits.answers += 1
        self._habits.longest = max(self._habits.longest, self._written)
        return reply

    async def _attempt(self) -> dict[str, Any]:
        request, budget, reserved = self._request, self._budget, 0
        size, limit, body = request.size(), request.max_tokens, request.body()
        if budget is not None and limit:
            reserved = await budget.reserve(size.most + limit, size.most + limit)
        elif budget is not None:
            most = self._wanted_cap(budget)
            least = min(most, max(self._habits.longest, self._too_small) * 5 // 4 + 1)
            reserved = await budget.reserve(size.most + least, size.most + most)
            limit = self._cap = body["max_tokens"] = reserved - size.most
        if self._habits.refuses_max_tokens and "max_tokens" in body:
            body.setdefault(ANSWER_LIMITS[0], body.pop("max_tokens"))
        self.sent, self._has_sent_max_tokens = request.service.post("chat/completions", body), "max_tokens" in body
        reply, billed = await send(self._call, self.sent, self._pacer, max(size.likely, limit or 1), reserved)
        self.requests += 1
        self.billed.add(billed)
        self._written = billed.written
        return reply

    def _wanted_cap(self, budget: Budget) -> int:
        """A cap counts in full against the budget and the rate limit, so it is kept close where either is tight."""
        habits, tokens = self._habits, self._pacer.tokens
        is_tight = budget.share < _ROOMY_CAP or self._pacer.is_short_of_tokens(self._call.session.clock.now())
        usual = _SMALLEST_CAP if is_tight and habits.answers >= _ANSWERS_TO_JUDGE_BY else _ROOMY_CAP
        cap = max(usual, _GROWTH * habits.longest)
        if tokens.limit:
            cap = min(cap, int(tokens.limit / 2) + 1)
        cap = max(cap, _GROWTH * self._too_small)
        return min(cap, self._ceiling or cap)

    def _was_cut_by_cap(self, reply: dict[str, Any]) -> bool:
        """The model may have met a limit of its own first."""
        if not self._cap or self._cap == self._ceiling or _first_choice(reply).get("finish_reason") not in _CUT_OFF:
            return False
        return not self._written or self._written >= 0.9 * self._cap

    def _adapts_to(self, error: ItemError) -> bool:
        """Tells whether a refusal was for something that the next request will do differently."""
        if not isinstance(error, TooLarge) and error.status not in (400, 413, 422):
            return False
        is_renamed = "max_completion_tokens" in error.message and re.search("(?i)unsupported|instead", error.message)
        if is_renamed and self._has_sent_max_tokens:
            self._habits.refuses_max_tokens = True
            return True
        if self._cap > max(_SMALLEST_CAP, 2 * self._too_small) and re.search("(?i)tokens|context", error.message):
            self._ceiling = self._cap // 2
            return True
        return False


def _first_choice(reply: dict[str, Any]) -> dict[str, Any]:
    choices = reply.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _problem_with(reply: dict[str, Any], max_tokens: int | None) -> str | None:
    choice = _first_choice(reply)
    message, reason = choice.get("message"), choice.get("finish_reason")
    if reason in _CUT_OFF:
        if max_tokens:
            return f"gave an answer that was cut off at max_tokens ({max_tokens}); raise that, or ask for less"
        return "gave an answer that was cut off at the model's own limit; set a larger max_tokens, or ask for less"
    if isinstance(reason, str) and reason.startswith("content_filter"):
        return "withheld the answer, or part of it, by its content filter"
    if not isinstance(message, dict) or reason == "error":
        return f"gave no answer: {_excerpt(choice.get('error') or reply.get('error') or reply)}"
    if message.get("refusal") or reason == "refusal":
        return f"gave a refusal: {_excerpt(message.get('refusal') or message.get('content'))}"
    if not isinstance(message.get("content"), str):
        return f"gave an answer with no text, which ended for the reason `{reason}`"
    return None


def _excerpt(value: Any) -> str:
    """Masking comes before cutting, which could leave half a secret."""
    return repr(mask(str(value))[:_EXCERPT_CHARACTERS])
