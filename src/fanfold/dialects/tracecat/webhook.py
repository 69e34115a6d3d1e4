"""A workflow as a webhook: the JSON body of a POST is TRIGGER, and the reply is what the workflow returns."""

from __future__ import annotations

from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.connectors.http.server import HttpServer
from fanfold.formats.json import compact_json, parse_json, parse_leniently
from fanfold.formats.text import charset_of, in_utf8
from fanfold.runtime.ports import Feed, Receipt, Records

_JSON = (("content-type", "application/json"),)


class Webhook(HttpServer):
    wants_results = True

    def __init__(self) -> None:
        super().__init__(Route(path="/", port=0, methods=("POST",), subtree=True))  # `--listen` gives the port.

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
