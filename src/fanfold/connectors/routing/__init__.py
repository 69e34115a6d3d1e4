"""Sinks that are made of other sinks. Each gives back, with its error, every item that none of them took."""

from fanfold.connectors.routing.composite import Composite
from fanfold.connectors.routing.ends import Discard, Reject, Respond
from fanfold.connectors.routing.recovering import (
    DropRefused,
    Fallback,
    Persistence,
    Refusing,
    RejectFailed,
    Retrying,
    falling_back,
    shielded,
)
from fanfold.connectors.routing.spreading import FanOut, OneByOne, RoundRobin, Route, Switch

__all__ = [
    "Composite",
    "Discard",
    "DropRefused",
    "Fallback",
    "FanOut",
    "OneByOne",
    "Persistence",
    "Refusing",
    "Reject",
    "RejectFailed",
    "Respond",
    "Retrying",
    "RoundRobin",
    "Route",
    "Switch",
    "falling_back",
    "shielded",
]
