"""A workflow as a webhook: the JSON body of a POST is TRIGGER, and the reply is what the workflow returns."""

from __future__ import annotations

import re

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error, suggestion
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import fields_of, read
from fanfold.connectors.http.access import AccessSettings
from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.connectors.http.server import HttpServer
from fanfold.dialects.tracecat.documents import TracecatWorkflow
from fanfold.dialects.tracecat.host import TracecatHost
from fanfold.formats.json import compact_json, parse_json, parse_leniently
from fanfold.formats.text import charset_of, in_utf8
from fanfold.languages.tracecat import Reference, has_template
from fanfold.runtime.ports import Feed, Receipt, Records

_JSON = (("content-type", "application/json"),)
_SECRET = r"\$\{\{\s*SECRETS\.(\w+)\.(\w+)\s*\}\}"


def access_of(workflow: TracecatWorkflow, host: TracecatHost) -> AccessSettings:
    """Reads who may call the webhook from the `args` of the workflow's trigger of that type."""
    triggers = [each for each in workflow.written.get("triggers") or () if isinstance(each, dict)]
    arguments = [each["args"] for each in triggers if each.get("type") == "webhook" and each.get("args")]
    if not arguments:
        return AccessSettings()
    span = span_of(arguments[-1], workflow.span("triggers"))
    if len(arguments) > 1:
        raise flow_error("only one `webhook` trigger can have `args`", span)
    access = read(_WebhookArguments, arguments[0], span).access()
    login, environment = access.basic_auth, workflow.config.environment

    def filled(key: str) -> str:
        text: str = getattr(login, key)
        if found := re.fullmatch(_SECRET, text):
            secret = host.secret(Reference("SECRETS", found.groups(), login.span(key)), environment, optional=False)
            if secret == "":
                raise flow_error("this secret is empty", login.span(key))
            return secret or ""  # If it is missing, the host keeps the run from starting.
        if has_template(text):
            raise flow_error("the only template that can stand here is `${{ SECRETS.name.KEY }}`", login.span(key))
        return text

    return replace(access, basic_auth=replace(login, username=filled("username"), password=filled("password")))


class _WebhookArguments(AccessSettings, frozen=True, kw_only=True):
    @classmethod
    def ignores(cls, key: str) -> bool:
        """Tracecat stores any `args`. One that looks like a misspelt field must not leave the webhook open."""
        return not suggestion(key, fields_of(cls))


class Webhook(HttpServer):
    wants_results = True

    def __init__(self, access: AccessSettings) -> None:
        # `--listen` gives the port.
        super().__init__(Route(path="/", port=0, methods=("POST",), subtree=True, decodes=True, access=access))

    async def records(self, request: ServerRequest, feed: Feed) -> Records:
        parse = parse_leniently if feed.streamed_paths.splits else parse_json
        content = in_utf8(request.body, charset_of(request.headers.get("Content-Type")))
        return Records([parse(content) if content else {}])

    def reply(self, receipt: Receipt) -> ServerReply:
        if (error := receipt.error) is None:
            return ServerReply(200, compact_json(receipt.results[0].body), _JSON)
        status = 400 if error.kind == "input" and error.step is None else 500
        return ServerReply(status, compact_json({"error": str(error), "ref": error.step}), _JSON)

    def refusal(self, status: int, message: str) -> ServerReply:
        return ServerReply(status, compact_json({"error": message, "ref": None}), _JSON)
