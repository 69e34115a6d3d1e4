"""Processors that parse a message's text into a structure."""

from __future__ import annotations

from typing import Annotated, Literal

from fanfold.base.declarations import Example
from fanfold.base.settings import Doc, Settings
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.steps import per_message
from fanfold.languages.bloblang import body_bytes
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, Const, Set, Slot, Steps

_TEXT = call(body_bytes, Slot(BODY))
"""It is not `content.CONTENT`, which stands for bytes that are only passed on and so need no decoding."""


@PROCESSORS(
    "xml", Example("operator: to_json", [{"a": {"-n": "1", "b": ["x", "y"]}}], b'<a n="1"><b>x</b><b>y</b></a>')
)
class XmlProcessor(Settings, frozen=True, kw_only=True):
    """Replaces an XML document by the object that Bloblang's `parse_xml` gives."""

    operator: Annotated[Literal["to_json"], Doc("What to do.")]
    cast: Annotated[bool, Doc("Give numbers and bools their types. Otherwise every value is text.")] = False

    def lower(self, component: Component) -> Steps:
        from fanfold.languages.bloblang.library.xml import xml_value

        return per_message(component, Set(BODY, call(xml_value, _TEXT, Const(self.cast), span=component.span)))
