"""Parses a line of syslog, by RFC 5424 or by the older RFC 3164."""

from __future__ import annotations

import re
import time
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.functions.time_layouts import go_layout, parse_rfc_3339
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.functions.zones import Zone

_HIGHEST_PRIORITY = 191
_NIL = "-"
_PRIORITY = re.compile(r"<([0-9]{1,3})>")
_NAME = r"[!#-<>-\\^-~]++"
_PARAMETER = re.compile(rf' ({_NAME})="((?:[^"\\]|\\.)*+)"', re.DOTALL)
_ELEMENT = re.compile(rf"\[({_NAME})((?:{_PARAMETER.pattern})*+)\]", re.DOTALL)
_HEADER_5424 = re.compile(r"([1-9][0-9]{0,2}) (\S+) (\S+) (\S+) (\S+) (\S+) ")
_AFTER_PRIORITY_3164 = re.compile(
    r"(?:([A-Z][a-z]{2}) {1,2}([0-9]{1,2}) ([0-9:]{8})|([0-9]{4}-\S+)) (\S+) (?:([^\s:\[]+)(?:\[([^\]]*)\])?: )?(.*)",
    re.DOTALL,
)
_STAMP = go_layout("2006 Jan 2 15:04:05")


def _priority(line: str) -> tuple[dict[str, Any], int]:
    """Gives its fields, and where it ends."""
    found = _PRIORITY.match(line)
    if found is None or (priority := int(found[1])) > _HIGHEST_PRIORITY:
        raise ItemError(f"a line of syslog must start with a priority from <0> to <{_HIGHEST_PRIORITY}>")
    return {"priority": priority, "facility": priority // 8, "severity": priority % 8}, found.end()


def parse_rfc_5424(line: str) -> dict[str, Any]:
    fields, at = _priority(line)
    if (header := _HEADER_5424.match(line, at)) is None:
        raise ItemError(
            "not RFC 5424 syslog: it needs a version, a timestamp, a host, an app, a process and a message id"
        )
    version, timestamp, *names = header.groups()
    fields["version"] = int(version)
    if timestamp != _NIL:
        fields["timestamp"] = parse_rfc_3339(timestamp).__json__()
    named = zip(("hostname", "appname", "procid", "msgid"), names, strict=True)
    fields |= {key: name for key, name in named if name != _NIL}
    elements, at = _structured_data(line, header.end())
    if elements:
        fields["structureddata"] = elements
    if message := line[at + 1 :].removeprefix("\ufeff"):
        fields["message"] = message
    return fields


def _structured_data(line: str, start: int) -> tuple[dict[str, Any], int]:
    """Gives the parameters of each element, and where the elements end."""
    elements: dict[str, Any] = {}
    end = start
    while element := _ELEMENT.match(line, end):
        if element[1] in elements:
            raise ItemError(f"not RFC 5424 syslog: the element `{element[1]}` comes twice")
        pairs = _PARAMETER.findall(element[2])
        elements[element[1]] = {name: re.sub(r'\\(["\\\]])', r"\1", value) for name, value in pairs}
        end = element.end()
    end += not elements and line.startswith(_NIL, end)
    if end == start or line[end : end + 1] not in ("", " "):
        raise ItemError(f"not RFC 5424 syslog: expected structured data or `-` at column {end + 1}")
    return elements, end


def parse_rfc_3164(line: str, year: int | None, zone: Zone, allows_rfc_3339: bool) -> dict[str, Any]:
    """Its timestamps lack a year and a zone. With no year, it is the current one."""
    fields, at = _priority(line)
    found = _AFTER_PRIORITY_3164.match(line, at)
    if found is None or (found[4] and not allows_rfc_3339):
        raise ItemError("not RFC 3164 syslog: it needs a timestamp such as `Dec  2 16:49:23`, a host and a message")
    month, day, clock, rfc_3339, *parts = found.groups()
    if rfc_3339:
        moment = parse_rfc_3339(rfc_3339)
    else:
        moment = _in_zone(
            _STAMP.read(f"{time.gmtime().tm_year if year is None else year:04} {month} {day} {clock}"), zone
        )
    named = zip(("hostname", "appname", "procid", "message"), parts, strict=True)
    return fields | {"timestamp": moment.__json__()} | {key: part for key, part in named if part}


def _in_zone(in_utc: Timestamp, zone: Zone) -> Timestamp:
    """Gives the moment at which that zone's clocks show the same time."""
    seconds = in_utc.nanoseconds // SECOND
    offset = zone.rule(seconds - zone.rule(seconds)[0])[0]
    return Timestamp((seconds - offset) * SECOND, zone)
