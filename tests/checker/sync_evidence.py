"""Writes down what is needed to understand a violation, since the databases do not outlive the run."""

import time

from sync_history import History
from sync_system import System


def clock(at: float) -> str:
    """As in feedweir's log."""
    return f"{time.strftime('%T', time.gmtime(at))}.{int(at % 1 * 1000):03}"


def write(system: System, history: History, violations: list[str]) -> None:
    """Each node's folder gets its tables, and the parent's the story. Search them for a uuid."""
    lines = list(system.diary)
    for site, at, key, row, by in history.steps:
        what = f"{row.version}, of {row.patient or 'no patient'}" if row else "gone"
        edit = history.origin(key, row) if row and by == "application" else None
        if row and edit:
            values = {name: value for name, value in row.values.items() if value is not None}
            what += f", on {edit.base}: {values!r:.600}"
        lines.append((at, f"{site}: by {by}: {key} is {what}"))
    story = [f"{clock(at)} {line}" for at, line in sorted(lines)]
    for index, survey in enumerate(history.surveys):
        for site, items in survey.parked.items():
            story += [f"survey {index}: {site} has parked {item.key}: {item.error}" for item in items]
            story += [f"survey {index}: {site} reports {key}" for key in survey.reported[site]]
    (system.parent.dir / "story.txt").write_text("\n".join([*story, *violations, ""]))
    for node in system.nodes:
        with (node.dir / "tables.txt").open("w") as file:
            for table in node.db.tables():
                print(table, node.db.columns(table), file=file)
                for found in node.db.query(f"select * from {table}"):
                    print(table, *(repr(one) if isinstance(one, bytes) else one for one in found), sep="|", file=file)
