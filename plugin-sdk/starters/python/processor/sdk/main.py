"""What the component exports. The build starts here."""

import json
from typing import TYPE_CHECKING

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports import processor as wit
from wit_world.imports import lookup

from . import glue
from .glue import expect, text
from .processing import Message, Published, Reply

if TYPE_CHECKING:
    from plugin import Plugin

_instance: "glue.Instance[Plugin]" = glue.Instance()
_SERVERS = {"fetch": lookup.Server.FETCH, "destination": lookup.Server.DESTINATION}


class Description(exports.Description):
    def describe(self) -> str:
        return _instance.description


class Processor(exports.Processor):
    def configure(self, settings: str) -> None:
        _instance.configure(settings)

    def process(
        self, entry: wit.Published, record: lookup.Reply | None
    ) -> list[wit.Message]:
        def call() -> list[wit.Message]:
            given = _entry(entry), _reply(record) if record else None, _get
            made = expect(
                _instance.plugin.process(*given), list, "what process returns"
            )
            return [_out(expect(message, Message, "a message")) for message in made]

        return glue.guard(call)


def _get(server: str, path: str) -> Reply:
    if server not in _SERVERS:
        raise ValueError('the server must be "fetch" or "destination"')
    try:
        return _reply(lookup.get(_SERVERS[server], text(path, "the path")))
    except Err as refusal:
        raise ValueError(refusal.value) from None


def _reply(reply: lookup.Reply) -> Reply:
    return Reply(reply.status, reply.body.value, reply.content_type)


def _entry(entry: wit.Published) -> Published:
    return Published(
        kind=entry.kind,
        action=entry.action,
        uuid=entry.uuid,
        id=entry.id,
        subject=entry.subject,
        time=entry.time,
        title=entry.title,
        category=entry.category,
        links=glue.links_in(entry.links),
        tags=entry.tags,
        attributes=dict(entry.attributes),
        content=entry.content,
    )


def _body(body: object) -> lookup.Body:
    if isinstance(body, bytes):
        return lookup.Body_Bytes(body)
    if isinstance(body, dict | list):
        body = json.dumps(body, ensure_ascii=False, allow_nan=False)
    return lookup.Body_Text(text(body, "a message's body"))


def _out(message: Message) -> wit.Message:
    def optional(value: str | None, what: str) -> str | None:
        return None if value is None else text(value, f"a message's {what}")

    headers = expect(message.headers, dict, "a message's headers")
    return wit.Message(
        body=_body(message.body),
        method=optional(message.method, "method"),
        path=optional(message.path, "path"),
        key=optional(message.key, "key"),
        headers=[
            (text(name, "a header's name"), text(value, f'the header "{name}"'))
            for name, value in headers.items()
        ],
    )
