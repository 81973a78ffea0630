"""Calls the plugin with each of the calls in $CALLS, and writes the answers to $ANSWERS."""

import json
import os
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from . import FeedBuilder, FeedWriter, Filter, settings, zones
from .errors import describe
from .model import Drop, Entry, Event, Feed, Keep, Link
from .processing import Message, Published, Reply

Json = dict[str, Any]


def _fields(given: Json) -> Json:
    links = [Link(**link) for link in given["links"]]
    return {**given, "links": links, "attributes": dict(given["attributes"])}


def _reply(given: Json) -> Reply:
    return Reply(given["status"], given["body"], given["contentType"])


def _message(message: Message) -> Json:
    body = message.body
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    elif not isinstance(body, str):
        body = json.dumps(body, allow_nan=False)
    return {**asdict(message), "body": body, "headers": [*message.headers.items()]}


def _process(plugin: Any, call: Json) -> Json:
    def get(server: str, path: str) -> Reply:
        if (reply := call["replies"].get(f"{server} {path}")) is None:
            raise ValueError(f'it asks for "{path}", which `replies.{server}` lacks')
        return _reply(reply)

    record = _reply(call["record"]) if call["record"] else None
    messages = plugin.process(Published(**_fields(call["entry"])), record, get)
    return {"messages": [_message(message) for message in messages]}


def _work(plugin: Any, call: Json) -> Json:
    if not isinstance(plugin, Filter | FeedBuilder | FeedWriter):
        return _process(plugin, call)
    event, given = Event(**_fields(call["event"])), call["feed"]
    templates = [Link(**link) for link in given["linkTemplates"]]
    feed = Feed(given["title"], given["category"], templates, given["config"])
    if isinstance(plugin, FeedBuilder):
        return {"links": [asdict(link) for link in plugin.links(event, feed)]}
    if isinstance(plugin, FeedWriter):
        entries = plugin.write(event, feed, Entry(**_fields(call["entry"])))
        made = [{**asdict(e), "attributes": [*e.attributes.items()]} for e in entries]
        return {"entries": made}
    match plugin.evaluate(event):
        case Keep(tags):
            return {"keep": tags}
        case Drop(reason):
            return {"drop": reason}
    raise TypeError("evaluate must return keep() or drop()")


def _answer(cls: type, call: Json) -> Json:
    failure = "refused"
    try:
        plugin: Any = settings.read(cls, json.loads(call["settings"]))
        failure = "error"
        return _work(plugin, call)
    except Exception as error:  # noqa: BLE001 (whatever it is, it is the answer)
        return {failure: describe(error)}


def main() -> None:
    zones.install()
    cls = import_module("plugin").Plugin
    calls = json.loads(Path(os.environ["CALLS"]).read_bytes())
    answers = [_answer(cls, call) for call in calls]
    Path(os.environ["ANSWERS"]).write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
