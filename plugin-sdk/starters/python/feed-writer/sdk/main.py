"""What the component exports. The build starts here."""

from typing import TYPE_CHECKING

from wit_world import exports
from wit_world.imports import types as wit

from . import glue
from .glue import expect, text
from .model import Entry

if TYPE_CHECKING:
    from plugin import Plugin

_instance: "glue.Instance[Plugin]" = glue.Instance()


class Description(exports.Description):
    def describe(self) -> str:
        return _instance.description


class FeedWriter(exports.FeedWriter):
    def configure(self, settings: str) -> None:
        _instance.configure(settings)

    def write(
        self, event: wit.Event, feed: wit.Feed, draft: wit.Entry
    ) -> list[wit.Entry]:
        def call() -> list[wit.Entry]:
            given = glue.event_in(event), glue.feed_in(feed), _in(draft)
            entries = expect(_instance.plugin.write(*given), list, "what write returns")
            return [_out(expect(entry, Entry, "an entry")) for entry in entries]

        return glue.guard(call)


def _in(entry: wit.Entry) -> Entry:
    return Entry(
        kind=entry.kind,
        action=entry.action,
        uuid=entry.uuid,
        title=entry.title,
        category=entry.category,
        links=glue.links_in(entry.links),
        tags=entry.tags,
        attributes=dict(entry.attributes),
        content=entry.content,
    )


def _out(entry: Entry) -> wit.Entry:
    attributes = expect(entry.attributes, dict, "an entry's attributes")
    content = entry.content
    return wit.Entry(
        kind=text(entry.kind, "an entry's kind"),
        action=text(entry.action, "an entry's action"),
        uuid=text(entry.uuid, "an entry's uuid"),
        title=text(entry.title, "an entry's title"),
        category=text(entry.category, "an entry's category"),
        links=glue.links_out(entry.links, "an entry's links"),
        tags=glue.tags_out(entry.tags),
        attributes=[
            (text(name, "an attribute's name"), text(value, f'the attribute "{name}"'))
            for name, value in attributes.items()
        ],
        content=None if content is None else text(content, "an entry's content"),
    )
