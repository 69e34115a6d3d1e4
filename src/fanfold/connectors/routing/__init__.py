"""Sinks that are made of other sinks. Each gives back, with its error, every item that none of them took.

Few flows need `spreading` or `processing`, so they are imported by those that do.
"""

from fanfold.connectors.routing.composite import Composite
from fanfold.connectors.routing.delivered import NoteDelivered, SkipDelivered, tracked
from fanfold.connectors.routing.ends import Discard, Reject, Respond
from fanfold.connectors.routing.recovering import (
    DropRefused,
    Fallback,
    Refusing,
    RejectFailed,
    Retrying,
    falling_back,
    shielded,
)

__all__ = [
    "Composite",
    "Discard",
    "DropRefused",
    "Fallback",
    "NoteDelivered",
    "Refusing",
    "Reject",
    "RejectFailed",
    "Respond",
    "Retrying",
    "SkipDelivered",
    "falling_back",
    "shielded",
    "tracked",
]
