"""A stand-in for a service with OpenAI's API: chat completions, embeddings, rate limits and a quota.

Use the `models` fixture. `python tests/support/models.py TOKENS_A_MINUTE SECONDS` serves one with that limit and
latency for a benchmark, prints its address, and answers `GET /totals`.
"""

import json
import math
import sys
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass

KEY = "sk-test-Zq81mB4xT07vLw93RkYd5uNc"


@dataclass
class Says:
    """One answer. With another status than 200, the text is an error's message."""

    text: str | None = None
    reason: str = "stop"
    refusal: str | None = None
    status: int = 200


class Limit:
    """A token bucket that refills over `period` seconds. It starts with `head_start` seconds' worth."""

    def __init__(self, name, size, head_start=None, period=60):
        self.name, self.size, self.rate = name, size, size / period
        self.level = self.first_level = size if head_start is None else self.rate * head_start
        self.taken, self._began, self._at, self._last_taken = 0, None, None, None

    def wait_for(self, amount, now):
        if self._began is None:
            self._began = self._at = now
        self.level, self._at = min(self.size, self.level + (now - self._at) * self.rate), now
        return max(0, amount - self.level) / self.rate

    def take(self, amount):
        self.level, self.taken, self._last_taken = self.level - amount, self.taken + amount, self._at

    @property
    def share_used(self):
        """Of all that it allowed until the last request that it let in."""
        return self.taken and self.taken / (self.first_level + self.rate * (self._last_taken - self._began))

    @property
    def headers(self):
        reset = f"{math.ceil(1000 * (self.size - self.level) / self.rate)}ms"
        parts = {"limit": self.size, "remaining": int(self.level), "reset": reset}
        return {f"x-ratelimit-{part}-{self.name}": str(value) for part, value in parts.items()}


def tokens_in(text):
    return math.ceil(len(text.encode()) / 4)


def vector_of(text, size=3):
    return [zlib.crc32(f"{at}{text}".encode()) % 1000 / 8 for at in range(size)]


def failure(status, message, code=None, headers=None):
    return status, {"error": {"message": message, "code": code}}, headers or {}


def _text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Models:
    """Answers for a `Service`. A test may replace `answer`, `refuse`, `limit`, `quota` and `latency`.

    `answer(prompt, times)` gives text or `Says`, where `times` counts from 1. `refuse(body)` may give a `failure`.
    """

    def __init__(self, service):
        self.service, self.address = service, f"{service.url}/v1"
        self.answer, self.refuse = lambda prompt, times: prompt.upper(), lambda body: None
        self.limit, self.quota, self.latency = Limit("tokens", 10**12), math.inf, 0
        self.bodies, self.asked, self.bought = [], Counter(), Counter()
        self.read = self.written = self.refused = 0
        self._lock = threading.Lock()
        service.respond = self._respond

    @property
    def billed(self):
        return self.read + self.written

    def access(self, **fields):
        """The fields of a pipeline's processor."""
        return {"server_address": self.address, "api_key": KEY, "model": "small", **fields}

    def _respond(self, request):
        if request.path == "/totals":
            return 200, {"requests": len(self.bodies), "refused": self.refused, "share_used": self.limit.share_used}
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return failure(401, f"unknown key: {request.headers['Authorization']}")
        body, is_chat = request.json(), request.path == "/v1/chat/completions"
        texts = list(map(_text_of, body["messages"])) if is_chat else body["input"]
        most = body.get("max_completion_tokens") or body.get("max_tokens")
        with self._lock:
            self.bodies.append(body)
            if refusal := self.refuse(body) or self._admit(max(most or 0, tokens_in("".join(texts)))):
                return refusal
            headers = self.limit.headers
        status, reply, *_ = self._chat(body, texts, most) if is_chat else self._embed(body, texts)
        time.sleep(self.latency)
        return status, reply, headers

    def _admit(self, cost):
        if self.billed >= self.quota:
            return failure(429, "You exceeded your current quota", "insufficient_quota")
        if not (wait := self.limit.wait_for(cost, time.monotonic())):
            return self.limit.take(cost)
        self.refused += 1
        if cost > self.limit.size:
            return failure(429, f"Request too large: {cost} tokens", "rate_limit_exceeded", self.limit.headers)
        advice = {"retry-after": math.ceil(wait), "retry-after-ms": math.ceil(1000 * wait)}
        return failure(429, "Rate limit reached", "rate_limit_exceeded", self.limit.headers | advice)

    def _chat(self, body, texts, most):
        prompt = next(_text_of(message) for message in body["messages"] if message["role"] == "user")
        with self._lock:
            self.asked[prompt] += 1
            times = self.asked[prompt]
        says = self.answer(prompt, times)
        says = says if isinstance(says, Says) else Says(says)
        if says.status != 200:
            return failure(says.status, says.text)
        if most and says.text and tokens_in(says.text) > most:
            says = Says(says.text[: 4 * most], "length")
        usage = self._bill([prompt], sum(5 + tokens_in(text) for text in texts), tokens_in(says.text or ""))
        message = {"role": "assistant", "content": says.text, "refusal": says.refusal}
        choices = [{"index": 0, "message": message, "finish_reason": says.reason}]
        return 200, {"object": "chat.completion", "model": body["model"], "choices": choices, "usage": usage}

    def _embed(self, body, texts):
        """The entries are in reverse order, which the API allows."""
        size = body.get("dimensions", 3)
        data = [{"index": index, "embedding": vector_of(text, size)} for index, text in enumerate(texts)]
        usage = self._bill(texts, sum(map(tokens_in, texts)), 0)
        return 200, {"object": "list", "model": body["model"], "data": data[::-1], "usage": usage}

    def _bill(self, texts, read, written):
        with self._lock:
            self.bought.update(texts)
            self.read, self.written = self.read + read, self.written + written
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def pipeline(*processors, **sections):
    return json.dumps({"pipeline": {"processors": processors}, **sections})


def chat(models, **fields):
    """A processor that asks about `text`, and adds the answer to the record."""
    ask = {"openai_chat_completion": models.access(**{"prompt": "${! this.text }"} | fields)}
    answer = "this" if "json_schema" in fields or "response_format" in fields else "content().string()"
    return {"branch": {"processors": [ask], "result_map": f"root.answer = {answer}"}}


def embed(models, **fields):
    ask = {"openai_embeddings": models.access(text_mapping="root = this.text", **fields)}
    return {"branch": {"processors": [ask], "result_map": "root.answer = this"}}


def records(texts):
    """A number stands for so many different texts."""
    return [{"text": text} for text in ([f"text {n}" for n in range(texts)] if isinstance(texts, int) else texts)]


class Failed(Exception):
    pass


def answer_of(flow, text):
    """Runs a loaded pipeline on one record."""
    (message,) = flow.run({"text": text}).messages
    if message.error:
        raise Failed(message.error)
    return message.json()["answer"]


def answers(space):
    return [result["answer"] for result in space.results()]


if __name__ == "__main__":
    from service import Service

    served = Models(Service())
    served.limit, served.latency = Limit("tokens", int(sys.argv[1]), head_start=1), float(sys.argv[2])
    print(served.address, flush=True)
    sys.stdin.read()
