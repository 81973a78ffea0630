"""What the component exports. The build starts here."""

from typing import TYPE_CHECKING

from wit_world import exports
from wit_world.imports import types as wit

from . import glue

if TYPE_CHECKING:
    from plugin import Plugin

_instance: "glue.Instance[Plugin]" = glue.Instance()


class Description(exports.Description):
    def describe(self) -> str:
        return _instance.description


class FeedBuilder(exports.FeedBuilder):
    def configure(self, settings: str) -> None:
        _instance.configure(settings)

    def links(self, event: wit.Event, feed: wit.Feed) -> list[wit.Link]:
        def call() -> list[wit.Link]:
            links = _instance.plugin.links(glue.event_in(event), glue.feed_in(feed))
            return glue.links_out(links, "what links returns")

        return glue.guard(call)
