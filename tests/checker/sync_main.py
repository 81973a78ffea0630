"""Runs a parent and three children through random faults while all four write, and checks what each then holds."""

import argparse
import re
import subprocess
import sys
import threading
import traceback
from collections import Counter
from functools import partial
from random import Random

import sync_admin
import sync_evidence
import sync_faults
import sync_work
from striking import in_background, strike
from sync_agreement import Comparison
from sync_catchments import CATCHMENTS
from sync_database import Database, MariaDb, PostgreSql
from sync_history import History
from sync_invariants import violations
from sync_planted import planted
from sync_system import NeverQuiet, System

DATABASES: dict[str, type[Database]] = {"mariadb": MariaDb, "postgres": PostgreSql}


def run(system: System, history: History, struck: Counter[str], options: argparse.Namespace) -> None:
    system.start()
    system.settle()
    faults = {
        name: targets
        for name, targets in sync_faults.catalogue(system, history).items()
        if re.search(options.faults, name)
    }
    stop_writers = in_background(partial(sync_work.work, app) for app in system.apps.values())
    # No node is given to be restarted: one that falls by itself must be noticed.
    struck += strike(faults or {"none": [(None, lambda _: iter(()))]}, [], options.seed, options.seconds, options.pause)
    stop_writers()
    sync_admin.recover(system)
    sync_admin.touch_the_lost(system, history)
    history.surveys.append(sync_admin.survey(system))
    sync_admin.resolve(system, history, Random(options.seed))
    history.surveys.append(sync_admin.survey(system))


def summary(history: History) -> str:
    first, last = history.surveys
    items = [item for parked in first.parked.values() for item in parked]
    conflicts = sum(item.is_conflict for item in items)
    sides = [Comparison(history, site, last.rows) for site in CATCHMENTS]
    return (
        f"Seen: {conflicts} conflicts, {len(items) - conflicts} refusals, {len(history.moved)} rows moved, "
        f"{sum(len(one.lost) for one in sides)} patients lost. In the end {sum(len(one.shared) for one in sides)} rows "
        f"were compared, of which {sum(len(one.differing & one.stranded) for one in sides)} cannot agree."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/check sync", description=__doc__)
    parser.add_argument("--database", choices=list(DATABASES), default="mariadb", help="of all four applications")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--pause", type=float, default=1.5, help="the most seconds between two faults")
    parser.add_argument("--faults", default="", metavar="REGEX", help="only the faults whose names match")
    options = parser.parse_args()
    history, struck = History(), Counter[str]()
    system = System(DATABASES[options.database], history, options.seed)
    # A writer or a fault that died has left the history incomplete, so the run must not pass.
    has_crashed = threading.Event()

    def note_crash(crash: threading.ExceptHookArgs) -> None:
        traceback.print_exception(crash.exc_value)
        has_crashed.set()

    threading.excepthook = note_crash
    try:
        run(system, history, struck, options)
    except (NeverQuiet, AssertionError, subprocess.SubprocessError) as error:
        history.complaints.append(str(error))
    finally:
        system.stop()
    edits = sum(map(len, history.edits.values()))
    print(
        f"sync on {options.database}, seed {options.seed}, {options.seconds:.0f} s: {edits} edits, {struck.total()} faults"
    )
    print(", ".join(f"{name} {count}" for name, count in sorted(struck.items())))
    if len(history.surveys) == 2:
        print(summary(history))
    if has_crashed.is_set():
        print("The checker is broken: a thread of its own failed.")
        return 1
    found = list(dict.fromkeys([*system.falls(), *violations(history)]))
    if found:
        sync_evidence.write(system, history, found)
        folders = (f"{node.name}: {node.dir}" for node in system.nodes)
        print(*found[:30], f"{len(found)} violations. See story.txt in the parent's folder.", *folders, sep="\n")
        return 1
    for fault, spoiled in planted(history):
        if not any(fault in violation for violation in violations(spoiled)):
            print(f'The checker is broken: it does not say "{fault}".')
            return 1
    system.remove()
    print("No violation. Each fault that was then planted in the history was found.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
