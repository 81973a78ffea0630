"""Loses and restores a parent's journal under three children, and checks that nothing is undone and no child is stuck."""

import argparse
import contextlib
import json
import shutil
import signal
import sys
import threading
import traceback
from collections import Counter
from functools import partial
from random import Random

from harness import wait_until

from restore_history import RestoreHistory, planted, violations
from restore_system import CHILDREN, Network
from striking import Catalogue, in_background, kill, strike


def catalogue(network: Network) -> Catalogue:
    parent = network.parent
    faults: Catalogue = {
        "parent killed": [(parent, partial(kill, parent, signal.SIGKILL))],
        "folder lost": [(parent, network.lose_folder)],
        "child killed": [(child, partial(kill, child, signal.SIGKILL)) for child in network.children],
        "erased": [("erasure", network.erase)],
        "marked": [("mark", network.mark)],
    }
    if not network.server:
        faults["put back by hand"] = [(parent, network.put_back_by_hand)]
    return faults


def run(network: Network, history: RestoreHistory, seed: int, seconds: float) -> Counter[str]:
    stop = in_background([partial(network.write, Random(seed)), network.probe])
    wait_until(lambda: len(history.sightings) > 20, every=0.2, patience=120)
    struck = strike(catalogue(network), [network.parent, *network.children], seed, seconds, 2)
    stop()
    # A subject of its own, which no mark covers.
    network.living.clear()
    last = network.write_one(Random(seed))
    wait_until(lambda: any(one.record == last for one in network.read_feed()), every=0.5, patience=120)
    history.final = network.read_feed()

    def children_have_all() -> bool:
        for name, child in zip(CHILDREN, network.children, strict=True):
            lines = child.output.read_text().rpartition("\n")[0].splitlines()
            history.children[name] = {json.loads(line)["uuid"] for line in lines}
        return all(history.due_at_children() <= uuids for uuids in history.children.values())

    with contextlib.suppress(TimeoutError):
        wait_until(children_have_all, every=0.5, patience=60)
    for subject in history.surely_disclosed():
        listed = json.loads(network.parent.request(f"/admin/disclosures?id={subject}"))["disclosures"]
        if any(one["to"] == "admin" for one in listed):
            history.disclosed.add(subject)
    return struck


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/check restore", description=__doc__)
    parser.add_argument("--journal", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60)
    options, history = parser.parse_args(), RestoreHistory()
    crashes: list[str] = []
    threading.excepthook = lambda crash: crashes.append("".join(traceback.format_exception(crash.exc_value)))
    network = Network(options.journal == "postgres", history)
    try:
        struck = run(network, history, options.seed, options.seconds)
    finally:
        network.stop()
    records = len({one.record for one in history.sightings})
    print(f"{options.journal}, seed {options.seed}, {options.seconds:.0f} s: {records} records were seen")
    print(", ".join(f"{name} {count}" for name, count in sorted(struck.items())))
    folders = [network.outside, *(node.dir for node in (network.parent, *network.children))]
    found = [*crashes, *dict.fromkeys(violations(history))]
    if found:
        print(*found[:30], f"{len(found)} violations. The folders:", *folders, sep="\n")
        return 1
    for words, spoiled in planted(history):
        if not any(words in violation for violation in violations(spoiled)):
            print(f'The checker is broken: it does not say "{words}".')
            return 1
    for folder in folders:
        shutil.rmtree(folder)
    print("No violation. Each fault that was then planted in the history was found.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
