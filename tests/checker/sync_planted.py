"""Spoils a sound history of sync in one way at a time, to prove that each invariant can fail.

The patient whom this needs is planted too, so it does not matter what the applications did.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from sync_history import PARENT, Edit, History, Key, Parked, Row, Step

SITE, STRANGER = "ahero", "bondo"
KEY = Key("person", "planted")
# Two edits of the first version, neither of which knew of the other.
FIRST, OURS, THEIRS = (Row(name, KEY.uuid, {"gender": name}, frozenset()) for name in ("first", "ours", "theirs"))


def with_steps(history: History, site: str, *rows: Row | None, key: Key = KEY) -> History:
    return replace(history, steps=[*history.steps, *(Step(site, 0, key, row, "feedweir") for row in rows)])


def with_rows(history: History, here: Row | None, there: Row | None, surveys: tuple[int, ...] = (0, 1)) -> History:
    spoiled = list(history.surveys)
    for index in surveys:
        rows = {site: dict(held) for site, held in spoiled[index].rows.items()}
        for site, row in ((SITE, here), (PARENT, there)):
            rows[site].pop(KEY, None)
            rows[site] |= {KEY: row} if row else {}
        spoiled[index] = spoiled[index]._replace(rows=rows)
    return replace(history, surveys=spoiled)


def with_parked(history: History, error: str) -> History:
    def spoil(parked: dict[str, list[Parked]]) -> dict[str, list[Parked]]:
        return parked | {SITE: [*parked[SITE], Parked(0, KEY, error)]}

    return replace(history, surveys=[survey._replace(parked=spoil(survey.parked)) for survey in history.surveys])


def planted(history: History) -> Iterator[tuple[str, History]]:
    """Gives words that a violation must then have, and the spoiled history."""
    edits = [
        Edit(SITE, math.inf, None, FIRST),
        Edit(SITE, math.inf, "first", OURS),
        Edit(PARENT, math.inf, "first", THEIRS),
    ]
    history = with_rows(replace(history, edits=history.edits | {KEY: edits}), OURS, OURS)
    yield from of_steps(history)
    yield from of_copies(history)
    yield from of_surveys(history)


def of_steps(history: History) -> Iterator[tuple[str, History]]:
    for lesser in (FIRST, THEIRS, None):
        yield "ours vanished", with_steps(history, SITE, OURS, lesser)
    # A delete excuses only what its writer had seen.
    deleted = replace(history, edits=history.edits | {KEY: [*history.edits[KEY], Edit(PARENT, 0, "theirs", None)]})
    yield "ours vanished", with_steps(deleted, SITE, OURS, None)
    yield "came back", with_steps(deleted, PARENT, THEIRS, None, FIRST)
    yield "no one wrote", with_steps(history, PARENT, FIRST._replace(version="rolled back"))
    yield "never its own", with_steps(history, STRANGER, FIRST)

    key, concept = Key("concept", "planted"), FIRST._replace(patient="")
    local = replace(history, edits=history.edits | {key: [Edit(SITE, 0, None, concept)]})
    yield "a child's metadata", with_steps(local, PARENT, concept, key=key)


def of_copies(history: History) -> Iterator[tuple[str, History]]:
    for here, there in ((OURS, THEIRS), (OURS, None), (None, OURS)):
        yield "differs with nothing parked", with_rows(history, here, there, (0,))
    conflict = with_parked(with_rows(history, OURS, THEIRS), "conflict")
    for words in ("differs after all was resolved", "still parked", "sync verify misses"):
        yield words, conflict
    yield "did not win", replace(with_rows(conflict, OURS, OURS, (1,)), choices=[*history.choices, (SITE, KEY, PARENT)])
    yield "only one side changed", with_parked(with_rows(history, OURS, FIRST), "conflict")
    yield "refused for no reason", with_parked(with_rows(history, OURS, FIRST), "refused")
    # Both have it, and both have it wrong.
    wrong = OURS._replace(values={"gender": "another"})
    yield "not as it was written", with_rows(history, wrong, wrong)

    # The parent registered this patient, and nothing gives them to the site.
    made, *later = history.edits[KEY]
    lost = replace(history, edits=history.edits | {KEY: [made._replace(site=PARENT), *later]})
    yield "neither sent nor parked", with_rows(lost, OURS, FIRST)
    yield "after the patient was lost", replace(lost, barred=[(PARENT, KEY, "ours")])


def of_surveys(history: History) -> Iterator[tuple[str, History]]:
    first, last = history.surveys
    (before, after), name = last.counts, f"{SITE}: rows sent"
    for words, survey in (
        ("an echo", last._replace(counts=(before, after | {name: after[name] + 1}))),
        ("sync verify reports", last._replace(reported=last.reported | {SITE: {KEY}})),
        ("has a secret", last._replace(accounts=last.accounts | {SITE: {"planted"}})),
    ):
        yield words, replace(history, surveys=[first, survey])
