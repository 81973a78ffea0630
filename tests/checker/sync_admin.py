"""What the admins do once the faults are over: they look at everything, resolve the conflicts, and look again."""

import time
from functools import partial
from random import Random

import sync_catchments
from sync_agreement import Comparison
from sync_application import Application
from sync_history import PARENT, History, Key, Parked, Survey
from sync_nodes import Child
from sync_system import System
from sync_tables import own_uuid

ACCOUNTS = """select rtrim(uuid) from users
    where concat_ws('', password, salt, secret_question, secret_answer, activation_key, email) <> ''"""
# A choice at one child may be a new conflict at the next.
ROUNDS = 6


def parked(child: Child) -> list[Parked]:
    return [Parked(item["id"], Key(item["kind"], item["uuid"]), item["error"]) for item in child.parked()]


def survey(system: System, patience: float = 2) -> Survey:
    before, deadline = system.counts(), time.monotonic() + patience
    rows = {site: app.look(is_whole=True) for site, app in system.apps.items()}
    items = {child.name: parked(child) for child in system.children}
    reported = {
        child.name: {Key(one["table"], one["uuid"]) for one in child.verify()["differences"]}
        for child in system.children
    }
    accounts = {node.name: {uuid for (uuid,) in node.db.query(ACCOUNTS)} for node in system.nodes}
    time.sleep(max(0, deadline - time.monotonic()))
    return Survey(rows, items, reported, accounts, (before, system.counts()))


def retry(system: System) -> None:
    for item in system.parent.parked():
        if item["retry_at"]:
            system.parent.attempt("parked", "retry", str(item["id"]))
    for child in system.children:
        if child.sync()["parked"]:
            child.cli("parked", "retry", "--all")
    system.settle()


def repair(system: System, child: Child) -> None:
    system.diary.append((time.time(), f"{child.name}: sync verify --repair"))
    child.verify("--repair")


def recover(system: System) -> None:
    """What was refused while a site had lost a patient must go through if it has them back."""
    system.settle()
    for child in system.to_repair:
        repair(system, child)
    retry(system)


def touch_the_lost(system: System, history: History) -> None:
    """Each side changes a patient whom a site has lost."""

    def touch(app: Application, key: Key, barred: str) -> None:
        where = f"patient_id in (select person_id from person where uuid = '{key.uuid}')"
        number = app.numbers("patient", where)
        if number:
            app.transact(lambda app: app.update(key.table, number[0]))
            history.barred.append((barred, key, app.held[key].version))

    rows = {site: app.look(is_whole=True) for site, app in system.apps.items()}
    for child in system.children:
        for patient in sorted(sync_catchments.now(history, child.name, rows)[1])[:2]:
            touch(system.apps[PARENT], Key("person", patient), child.name)
            touch(system.apps[child.name], Key("patient", patient), PARENT)
    if history.barred:
        system.settle()


def cut_loose_ends(app: Application, keys: list[Key]) -> None:
    """As the manual says. A row that another names goes in a later pass."""

    def delete(key: Key, app: Application) -> None:
        app.delete(key.table, app.pick(key.table, f"{own_uuid(key.table)} = '{key.uuid}'"))

    while keys:
        for key in keys:
            app.transact(partial(delete, key))
        left = [key for key in keys if key in app.held]
        keys = left if left != keys else []


def resolve(system: System, history: History, random: Random) -> None:
    """First either side wins a conflict. Then the parent does, and what hangs on a row that it lacks is deleted."""
    history.resolving_since = time.time()
    for turn in range(ROUNDS):
        rows, is_done = {site: app.look(is_whole=True) for site, app in system.apps.items()}, turn > 0
        for child in system.children:
            comparison = Comparison(history, child.name, rows)
            items = list(filter(comparison.can_be_resolved, parked(child)))
            is_done &= not items
            if turn and items:
                cut_loose_ends(system.apps[child.name], comparison.loose_ends())
            if turn and any("verify --repair" in item.error for item in items):
                repair(system, child)
            # A child's delete that the parent cannot follow is taken back.
            for item in (item for item in items if item.is_conflict or (turn and "cannot be deleted" in item.error)):
                keep = random.choice(["parent", "child"]) if turn == 0 else "parent"
                history.choices.append((child.name, item.key, PARENT if keep == "parent" else child.name))
                done = child.attempt("parked", "resolve", str(item.id), "--keep", keep)
                said = (done.stdout + done.stderr).strip()
                system.diary.append((time.time(), f"{child.name}: kept the {keep}'s {item.key}: {said}"))
                # An earlier choice may have ended this one.
                if done.returncode and not comparison.is_tangled(item.key) and item in parked(child):
                    history.complaints.append(f"{child.name}: could not resolve {item.key}: {said}")
        if is_done:
            return
        retry(system)
