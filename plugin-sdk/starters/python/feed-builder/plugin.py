from dataclasses import dataclass

from sdk import Event, Feed, FeedBuilder, Link

__version__ = "0.1.0"


# Its fields are the plugin's settings.
@dataclass
class Plugin(FeedBuilder):
    """Puts a base before each link."""

    # Put before every link.
    base: str = ""

    def links(self, event: Event, feed: Feed) -> list[Link]:
        return [Link(link.name, self.base + link.href) for link in feed.links(event)]
