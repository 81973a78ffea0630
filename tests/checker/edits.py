"""The faults by which a node's configuration or a plugin goes missing, in whole or in part."""

import contextlib
import http.client
import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from history import History, Span
from system import PLUGINS, Node

IS_HELD = "it is held"


def save(path: Path, content: bytes, random: Random) -> None:
    """Some editors write in place, and others rename."""
    if random.random() < 0.5:
        path.write_bytes(content)
    else:
        draft = path.with_suffix(".draft")
        draft.write_bytes(content)
        draft.replace(path)


def why_paused(node: Node) -> str | None:
    """Gives all that the status says of `guarded` if that is paused. It gives None if the node does not answer."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        route = node.status(patience=1)["routes"].get("guarded")
        return json.dumps(route) if route and route["state"] == "paused" else ""
    return None


def withhold(node: Node, history: History, harm: Callable[[], None], cause: str, random: Random) -> Iterator[float]:
    """Does the harm, and notes from when the node says that it holds the route for a cause with that word in it."""
    # In a cluster another node may run the route. And a hold that is left from an earlier fault may end at any time.
    can_tell = node.to_journal is None and why_paused(node) == ""
    harm()
    held, deadline = math.inf, time.monotonic() + random.uniform(2, 6)
    while time.monotonic() < deadline:
        yield 0.3
        if can_tell and held == math.inf and IS_HELD in (why := why_paused(node) or "") and cause in why:
            held = time.monotonic()
    if held < math.inf:
        history.holds.append(Span(held, time.monotonic()))


def delete_lines(node: Node, history: History, keys: tuple[str, ...], random: Random) -> Iterator[float]:
    rest = "".join(line for line in node.config.splitlines(keepends=True) if not line.startswith(keys))
    cause = "`filters` has gone" if "filters" in keys else "lost its setting"
    yield from withhold(node, history, lambda: save(node.file, rest.encode(), random), cause, random)
    save(node.file, node.config.encode(), random)


def edit_harmlessly(node: Node, random: Random) -> Iterator[float]:
    """Each edit restarts a stage, and changes nothing that a client gets."""
    old, new = random.choice(
        [
            ("deny = [", "deny = [{ kind = 'none' }, "),
            ("['guard', 'match']", "['match', 'guard']"),
            ("batch = 20", "batch = 7"),
            ("timeout = '3s'", "timeout = '4s'"),
        ]
    )
    save(node.file, node.config.replace(old, new).encode(), random)
    yield random.uniform(1, 4)
    save(node.file, node.config.encode(), random)


def cut_off(node: Node, stays_open: bool, random: Random) -> Iterator[float]:
    """The cut spares the address and the journal, without which a restart would make another node of it."""
    text = node.config
    # The wards' routes are most of the file, and are not to get most of the cuts.
    first, last = text.index("[sources."), random.choice([text.index("[routes.ward"), len(text)])
    ends = [
        # These two leave a valid file, whose route lets secrets through.
        text.index("filters ="),
        text.index("settings."),
        text.index("\n", random.randrange(first, last)),
        random.randrange(first, last),
    ]
    end, node.cut_until = random.choice(ends), math.inf
    with node.file.open("w") as file:
        file.write(text[:end])
        file.flush()
        if stays_open:
            yield random.uniform(1, 5)
            file.write(text[end:])
    if not stays_open:
        yield random.uniform(1, 5)
        save(node.file, text.encode(), random)
    node.cut_until = time.monotonic()


def remove_plugin(node: Node, history: History, name: str, random: Random) -> Iterator[float]:
    yield from withhold(node, history, node.plugin(name).unlink, f"{name}.wasm", random)
    save(node.plugin(name), PLUGINS[name], random)
