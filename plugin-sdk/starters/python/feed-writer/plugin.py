from dataclasses import dataclass

from sdk import Entry, Event, Feed, FeedWriter


@dataclass
class Plugin(FeedWriter):
    """Its fields are the plugin's settings."""

    # Added to every entry.
    tag: str | None = None

    def write(self, event: Event, feed: Feed, draft: Entry) -> list[Entry]:
        if self.tag is not None:
            draft.tags.append(self.tag)
        return [draft]
