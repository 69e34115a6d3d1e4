"""Defines the sinks that wrap other sinks. Each returns, with its error, every item that none of those took.

Few flows need `distributing` or `processing`, so they are imported by those that do.
"""

from fanfold.connectors.routing.composite import Composite
from fanfold.connectors.routing.delivered import NoteDelivered, SkipDelivered, tracked
from fanfold.connectors.routing.recovering import (
    DropRefused,
    Fallback,
    Refusing,
    RejectFailed,
    Retrying,
    falling_back,
    shielded,
)
from fanfold.connectors.routing.terminal import Discard, Reject, Respond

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
