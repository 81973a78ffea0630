"""Follows an Atom feed with feedparser, and prints each entry as a line of JSON.

It keeps its place in the given file, so a second run prints only what is new.
"""

import json
import sys
from pathlib import Path
from typing import Any

import feedparser


def fetch(url: str, token: str) -> tuple[Any, dict[str, str]]:
    page = feedparser.parse(url, request_headers={"Authorization": f"Bearer {token}"})
    if page.bozo or page.version != "atom10":
        sys.exit(f"{url}: {page.get('bozo_exception', page.version)}")
    return page, {link.rel: link.href for link in page.feed.links}


def main(url: str, token: str, marker: Path) -> None:
    last_id = None
    if marker.exists():
        last_id, url = marker.read_text().split()
    page, links = fetch(url, token)
    while last_id is None and "prev-archive" in links:
        page, links = fetch(links["prev-archive"], token)
    entries = page.entries
    if last_id is not None:
        entries = entries[[entry.id for entry in entries].index(last_id) + 1 :]
    while True:
        for entry in entries:
            terms = [tag.term for tag in entry.tags]
            print(json.dumps({"id": entry.id, "title": entry.title, "terms": terms}))
            marker.write_text(f"{entry.id} {links['via']}")
        if "next-archive" not in links:
            return
        page, links = fetch(links["next-archive"], token)
        entries = page.entries


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
