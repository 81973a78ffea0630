from dataclasses import dataclass

from sdk import Entry, Event, Feed, FeedWriter

__version__ = "0.1.0"


# Its fields are the plugin's settings.
@dataclass
class Plugin(FeedWriter):
    """Adds a tag to each entry."""

    # Added to every entry.
    tag: str | None = None

    def write(self, event: Event, feed: Feed, draft: Entry) -> list[Entry]:
        if self.tag is not None:
            draft.tags.append(self.tag)
        return [draft]
