from dataclasses import dataclass

from sdk import Event, Feed, FeedBuilder, Link


@dataclass
class Plugin(FeedBuilder):
    """Its fields are the plugin's settings."""

    # Put before every link.
    base: str = ""

    def links(self, event: Event, feed: Feed) -> list[Link]:
        return [Link(link.name, self.base + link.href) for link in feed.links(event)]
