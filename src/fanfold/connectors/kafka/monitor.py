"""Works out the state of a client's connection from librdkafka's errors, log and statistics.

librdkafka reconnects by itself, for ever, and marks hardly any error as fatal. So whether it is connected, and whether
waiting can help, has to be judged here.
"""

from __future__ import annotations

import re
import time
from typing import Any

import msgspec
from confluent_kafka import KafkaError

from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.log import log

_REPEAT_SECONDS = 10
_RECENT_SECONDS = 35
"""librdkafka repeats an error that lasts every 30 seconds."""
_REFUSED_SECONDS = 3
_SILENT_SECONDS = 4
"""A broker that owes an answer for this long counts as gone."""
_WARNING_LEVEL = 4
_LOGGED_FACILITIES = ("OFFSET", "COMMITFAIL")
"""An offset that is out of range, and a commit that failed, are reported nowhere else."""
_REFUSALS = (
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.UNSUPPORTED_SASL_MECHANISM,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
)
_BROKEN_OFF = re.compile("transport failure|timed out|disconnected|handle destroyed", re.IGNORECASE)


class _Broker(msgspec.Struct):
    source: str
    state: str
    rx: int
    """How many answers it has sent."""
    waitresp_cnt: int


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Broker]


class Monitor:
    """Its callbacks run on the thread that polls the client. Any thread may read its attributes."""

    def __init__(self, status: ConnectionStatus, *, is_admitted: bool = True) -> None:
        self.status = status
        self.is_admitted = is_admitted
        """A consumer counts as connected only while it is a member of its group."""
        self._refusal: KafkaError | None = None
        self._refused_at = float("-inf")
        self._down_since = time.monotonic()
        self._latest, self._noted = "", 0.0
        self._is_connected = True
        """As of the latest statistics."""
        self._said: dict[object, float] = {}
        self._awaited: dict[tuple[str, int], float] = {}
        """Since when each broker, after so many answers, has owed another."""

    def callbacks(self) -> dict[str, Any]:
        return {
            "error_cb": self.note_error,
            "stats_cb": self._note_statistics,
            "statistics.interval.ms": 500,
            "logger": self,
            "log_level": _WARNING_LEVEL,
        }

    @property
    def seconds_down(self) -> float:
        return 0 if self.status.is_up else time.monotonic() - self._down_since

    @property
    def refusal(self) -> KafkaError | None:
        """An error that waiting does not fix, for as long as librdkafka keeps repeating it."""
        lasts = _REFUSED_SECONDS if self.status.is_up else _RECENT_SECONDS
        return self._refusal if time.monotonic() - self._refused_at < lasts else None

    def take_refusal(self) -> KafkaError | None:
        refusal, self._refusal = self._refusal, None
        return refusal

    @property
    def cause(self) -> str:
        """The latest error, if it is recent."""
        if self._latest and time.monotonic() - self._noted < _RECENT_SECONDS:
            return self._latest
        return "a partition may lack its leader or replicas" if self.status.is_up else "it does not answer"

    def note_answer(self) -> None:
        self._latest, self._is_connected = "", True
        if self.is_admitted:
            self.status.note_up()

    def note_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._note_down(time.monotonic())
            if self._latest:
                return  # The error before it says why.
        self._latest, self._noted = error.str(), time.monotonic()
        if _is_refusal(error):
            self._refusal, self._refused_at = error, self._noted
            self._note_down(self._noted)
        if error.code() != KafkaError.INCONSISTENT_GROUP_PROTOCOL:  # The consumer has an answer to that.
            self.warn(error.code(), self._latest)

    def warn(self, kind: object, text: str) -> None:
        """Logs each kind only now and then, since librdkafka reports every attempt."""
        now = time.monotonic()
        if kind not in self._said or now - self._said[kind] > _REPEAT_SECONDS:
            self._said[kind] = now
            log("warning", f"{self.status.name}: {text}")

    def log(self, level: int, template: str, facility: str, thread: str, text: str) -> None:
        """The binding takes this object for a `logging.Logger`."""
        if facility in _LOGGED_FACILITIES:
            text = re.sub(r"^\[thrd:[^]]*\]: ", "", text)
            self.warn(text.partition(":")[0] if facility == "OFFSET" else facility, text)

    def _note_statistics(self, text: str) -> None:
        """The group's coordinator is left out: it holds back its answer for as long as a rebalance takes."""
        now, listed = time.monotonic(), msgspec.json.decode(text, type=_Statistics).brokers
        connected = {
            name: broker
            for name, broker in listed.items()
            if broker.state == "UP" and broker.source in ("configured", "learned")
        }
        owing = [(name, broker.rx) for name, broker in connected.items() if broker.waitresp_cnt]
        self._awaited = {broker: self._awaited.get(broker, now) for broker in owing}
        silent_since = min(self._awaited.values(), default=now)
        was_connected, self._is_connected = self._is_connected, bool(connected)
        if not connected or now - silent_since > _SILENT_SECONDS:
            # For a moment there is no connection when librdkafka moves from the address it was given to a broker's own.
            if self.status.is_up and (connected or not was_connected):
                self._note_down(silent_since)
        elif self.is_admitted and now - self._refused_at > _REFUSED_SECONDS:
            self.status.note_up()

    def note_expelled(self) -> None:
        self.is_admitted = False
        self._note_down(time.monotonic())

    def _note_down(self, since: float) -> None:
        if self.status.is_up:
            self._down_since = since
        self.status.note_down()


def _is_refusal(error: KafkaError) -> bool:
    """A login or a TLS handshake has the same code when it is refused as when the broker goes away in the middle."""
    if error.code() == KafkaError._AUTHENTICATION:
        return not _BROKEN_OFF.search(error.str())
    if error.code() == KafkaError._SSL:
        return "certificate" in error.str()
    return error.code() in _REFUSALS
