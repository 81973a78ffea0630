"""What must hold of a history of sync.

No edit vanishes if two things hold: feedweir replaces a version only by one that was written in knowledge of it, and
the copies agree in the end. Then only a restore can destroy an edit, and only one that no other site holds.
"""

from collections.abc import Iterator

import sync_catchments
from sync_agreement import disagreements
from sync_history import PARENT, History, Key, Row, Step


def violations(history: History) -> Iterator[str]:
    yield from history.complaints
    for check in (overwritten, invented, leaked, echoed, disagreements):
        yield from check(history)


def overwritten(history: History) -> Iterator[str]:
    held: dict[tuple[str, Key], Row | None] = {}
    at_parent: dict[Key, list[Step]] = {}
    for step in history.steps:
        if step.site == PARENT:
            at_parent.setdefault(step.key, []).append(step)
    chosen = {key.uuid for _, key, _ in history.choices}

    def may_replace(step: Step, old: Row | None) -> bool:
        key, parents = step.key, at_parent.get(step.key, [])
        if history.replaces(key, step.row, old) or (key.uuid in chosen and step.at > history.resolving_since):
            return True
        if old is None and (is_delete_destroyed(history, step) or is_delete_forgotten(history, step)):
            return True
        if step.site == PARENT:
            return False
        # A record leaves a child when it moves to a foreign patient, and may come back.
        if key in history.moved:
            return old is None or any(one.row and history.replaces(key, one.row, old) for one in parents)
        # Metadata does not go up, so what a restore took from the parent is lost.
        is_metadata = old and step.row and not old.patient
        return bool(is_metadata) and not history.replaces(key, parents[-1].row if parents else None, old)

    for step in history.steps:
        place = (step.site, step.key)
        if step.by == "feedweir" and place in held and not may_replace(step, old := held[place]):
            if old is None:
                yield f"{step.site}: a deleted row came back: {step.key}"
            else:
                yield f"{step.site}: {old.version} vanished from {step.key}, for {step.row and step.row.version}"
        held[place] = step.row
        # A restore takes a row away with no tombstone.
        if step.by == "restore" and step.row is None:
            del held[place]


def is_delete_destroyed(history: History, back: Step) -> bool:
    """Until a delete is sent, only its event and then its tombstone tell of it, and a restore may take either.

    A delete that a restore has undone on the other side is as good as unsent.
    """
    gone = [step for step in history.steps if step.key == back.key and step.row is None and step.at <= back.at]
    delete = [step for step in gone if step.site == back.site][-1]
    undone = {step.site: step.at for step in history.steps if (step.key, step.by) == (back.key, "restore") and step.row}
    was_sent = any(step.by == "feedweir" and step.at >= max(delete.at, undone.get(step.site, 0)) for step in gone)
    return not was_sent and any(one.site == back.site and delete.at < one.at < back.at for one in history.restores)


def is_delete_forgotten(history: History, back: Step) -> bool:
    """A restore may take a delete from the parent while a site still has the row. It goes up again, and on to the others."""
    steps = [step for step in history.steps if step.key == back.key and step.site == PARENT and step.at <= back.at]
    deleted_at = max((step.at for step in steps if step.row is None and step.by != "restore"), default=None)
    if deleted_at is None or not any(step.row and step.by == "feedweir" and step.at > deleted_at for step in steps):
        return False
    restores = (one for one in history.restores if one.site == PARENT and deleted_at < one.at < back.at)
    return any(one.has_journal or one.copied_at < deleted_at for one in restores)


def invented(history: History) -> Iterator[str]:
    for step in history.steps:
        if step.row and step.by == "feedweir" and not history.origin(step.key, step.row):
            yield f"{step.site}: no one wrote {step.key} {step.row.version}"
    for survey in history.surveys:
        for site, rows in survey.rows.items():
            for key, row in rows.items():
                edit = history.origin(key, row)
                if edit and edit.row and edit.row.values != row.values:
                    changed = {name: value for name, value in row.values.items() if edit.row.values[name] != value}
                    yield f"{site}: not as it was written: {key} {row.version} has {changed}"


def leaked(history: History) -> Iterator[str]:
    allowed = {site: sync_catchments.ever(history, site) for site in sync_catchments.CATCHMENTS}
    for site, _, key, row, _ in history.steps:
        if row and row.patient and site != PARENT and row.patient not in allowed[site]:
            yield f"{site}: held {key} of a patient who was never its own, {row.patient}"
        if row and not row.patient and (edit := history.origin(key, row)) and edit.site not in (PARENT, site):
            yield f"{site}: got a child's metadata: {key}"
    for survey in history.surveys[:1]:
        for site, key, version in history.barred:
            if key in survey.rows[site] and survey.rows[site][key].version == version:
                yield f"{site}: got a change after the patient was lost: {key} {version}"
    for survey in history.surveys:
        for site, users in survey.accounts.items():
            yield from (f"{site}: has a secret of user {user}" for user in users if history.homes.get(user) != site)


def echoed(history: History) -> Iterator[str]:
    for before, after in (survey.counts for survey in history.surveys):
        for name, count in after.items():
            if count != before[name] or (count and name.endswith("in the outbox")):
                yield f"an echo: {name} went from {before[name]} to {count} when all was quiet"
