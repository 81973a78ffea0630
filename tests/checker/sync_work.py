"""What clerks, nurses and admins do. Each function that takes only the application is one transaction."""

import threading
import time
from collections.abc import Callable

from sync_application import Abandoned, Application
from sync_catchments import PLACED, PLACES
from sync_history import PARENT
from sync_tables import TABLES

TEXTS = ["", "plain", "trailing space ", 'it\'s \\ 100% "so"', "Ω ũ 🩺", "two\nlines", "long " * 400]
CLINICAL = [name for name, table in TABLES.items() if table.owner]
METADATA = [name for name, table in TABLES.items() if not table.owner]
# A child's own concepts have this name, and nothing refers to them.
LOCAL = "local"


def set_up(app: Application) -> None:
    for place in PLACES.values():
        app.insert("location", name=f"{place} ward", parent_location=app.insert("location", name=place))
    app.insert("encounter_type", name="Consultation")
    app.insert("visit_type", name="Outpatient")
    app.insert("person_attribute_type", format="java.lang.String")
    app.insert("patient_identifier_type")
    app.insert("visit_attribute_type")
    for _ in range(5):
        add_concept(app)
    for place in [*PLACES.values()] * 3:
        register_at(app, place)
        see_patient(app)


def add_concept(app: Application) -> None:
    if app.site != PARENT:
        app.insert("concept", short_name=LOCAL)
        return
    number = app.insert("concept", short_name="shared")
    app.insert("concept_name", concept_id=number, locale="en")
    app.insert("concept_numeric", concept_id=number, hi_normal=app.random.random())
    app.insert("drug", concept_id=number)


def edit_metadata(app: Application) -> None:
    if app.site == PARENT:
        table = app.random.choice(METADATA)
        app.update(table, app.pick(table))


def concept(app: Application) -> int:
    return app.pick("concept", f"short_name <> '{LOCAL}'")


def location(app: Application, place: str) -> int:
    return app.pick("location", f"name in ('{place}', '{place} ward')")


def patient(app: Application) -> int:
    """Half of the time it is one of a few, so that sites meet."""
    return app.pick("patient", among=app.random.choice([4, None]))


def anywhere(app: Application) -> str:
    return app.random.choice(list(PLACES.values()))


def add_user(app: Application) -> None:
    """Usernames clash between sites."""
    person, user, name = app.new_uuid(), app.new_uuid(), f"nurse{app.random.randrange(10)}"
    if app.numbers("users", f"username = '{name}'"):
        raise Abandoned
    app.history.staff.add(person)
    app.history.homes[user] = app.site
    number = app.insert_unnoted("person", uuid=person, gender="F", creator=app.user)
    app.insert_unnoted("person_name", uuid=app.new_uuid(), person_id=number, given_name=name, creator=app.user)
    secrets = dict.fromkeys(("password", "salt", "secret_question", "secret_answer", "activation_key", "email"), user)
    app.insert_unnoted("users", uuid=user, system_id=name, username=name, person_id=number, creator=app.user, **secrets)


def sign_in(app: Application) -> None:
    app.user = app.pick("users", "password is not null")


def add_person(app: Application, village: str) -> int:
    """It needs no metadata."""
    number = app.insert("person", birthdate=f"19{app.random.randrange(10, 99)}-02-28")
    app.insert("patient", patient_id=number)
    app.insert("person_name", person_id=number, given_name="Akinyi", preferred=True)
    app.insert("person_address", person_id=number, country="KE", city_village=village, preferred=True)
    return number


def register_at(app: Application, place: str) -> None:
    number, kind = add_person(app, place), app.pick("patient_identifier_type")
    app.insert("patient_identifier", patient_id=number, identifier_type=kind, location_id=location(app, place))
    app.insert("person_attribute", person_id=number, person_attribute_type_id=app.pick("person_attribute_type"))


def register(app: Application) -> None:
    register_at(app, anywhere(app) if app.site == PARENT or app.random.random() < 0.2 else PLACES[app.site])


def see_at(app: Application, place: str) -> None:
    shared = {"patient_id": patient(app), "location_id": location(app, place)}
    visit = app.insert("visit", visit_type_id=app.pick("visit_type"), **shared)
    app.insert("visit_attribute", visit_id=visit, attribute_type_id=app.pick("visit_attribute_type"))
    observe_in(app, app.insert("encounter", visit_id=visit, encounter_type=app.pick("encounter_type"), **shared))


def see_patient(app: Application) -> None:
    see_at(app, PLACES[app.site])


def see_elsewhere(app: Application) -> None:
    see_at(app, anywhere(app))


def observe_in(app: Application, encounter: int) -> None:
    shared = {"encounter_id": encounter, "person_id": app.get("encounter", encounter, "patient_id")}
    group = app.insert("obs", concept_id=concept(app), **shared) if app.random.random() < 0.5 else None
    for _ in range(app.random.randint(1, 3)):
        values: list[dict[str, object]] = [
            {"value_numeric": app.random.uniform(-1e3, 1e3)},
            {"value_text": app.random.choice(TEXTS)},
            {"value_coded": concept(app), "value_drug": app.pick("drug")},
        ]
        app.insert("obs", concept_id=concept(app), obs_group_id=group, **shared, **app.random.choice(values))


def encounter(app: Application) -> int:
    return app.pick("encounter", f"patient_id = {patient(app)}")


def observe(app: Application) -> None:
    observe_in(app, encounter(app))


def correct(app: Application) -> None:
    """As OpenMRS edits an observation."""
    old = app.pick("obs", f"person_id = {patient(app)}")
    shared = {column: app.get("obs", old, column) for column in ("person_id", "encounter_id", "concept_id")}
    app.update("obs", old, voided=True, voided_by=app.user)
    app.insert("obs", previous_version=old, value_numeric=app.random.random(), **shared)


def prescribe(app: Application) -> None:
    during = encounter(app)
    shared = {"encounter_id": during, "patient_id": app.get("encounter", during, "patient_id")}
    order = app.insert("orders", concept_id=concept(app), order_number=f"ORD-{app.new_uuid()}", **shared)
    app.insert("drug_order", order_id=order, drug_inventory_id=app.pick("drug"), dose=0.1)


def note_allergy(app: Application) -> None:
    allergy = app.insert("allergy", patient_id=patient(app), coded_allergen=concept(app), allergen_type="DRUG")
    app.insert("allergy_reaction", allergy_id=allergy, reaction_concept_id=concept(app))


def of_patients(table: str) -> str:
    return "t.person_id in (select patient_id from patient)" if TABLES[table].owner == "person_id" else "true"


def edit(app: Application) -> None:
    table = app.random.choice(CLINICAL)
    number = app.pick(table, of_patients(table), among=app.random.choice([2, None]))
    app.update(table, number, **({"changed_by": app.user} if table == "person_name" else {}))


def edit_contested(app: Application) -> None:
    """Each child keeps to a few rows, and the parent to those of all three."""
    table, whose = app.random.choice(["person_name", "obs"]), app.pick("patient", among=6 if app.site == PARENT else 2)
    app.update(table, app.pick(table, f"person_id = {whose}", among=1))


def void(app: Application) -> None:
    table = app.random.choice([*PLACED, "obs", "orders", "allergy"])
    app.update(table, app.pick(table), voided=app.random.random() < 0.8)


def delete(app: Application) -> None:
    table = app.random.choice(["obs", "obs", "person_attribute", "visit_attribute", "allergy_reaction"])
    app.delete(table, app.pick(table, among=app.random.choice([2, None])))


def purge_encounter(app: Application) -> None:
    """Another site may be adding to it."""
    number = encounter(app)
    for obs in sorted(app.numbers("obs", f"encounter_id = {number}"), reverse=True):
        app.delete("obs", obs)
    app.delete("encounter", number)


def move_house(app: Application) -> None:
    app.update("person_address", app.pick("person_address", f"person_id = {patient(app)}"), city_village=anywhere(app))


def discharge(app: Application) -> None:
    """Voids all that ties a patient to one clinic."""
    where = f"patient_id = {patient(app)} and location_id in (select location_id from location where name like"
    where += f" '{anywhere(app)}%')"
    for table in PLACED:
        for number in app.numbers(table, where):
            app.update(table, number, voided=True)


def move_encounter(app: Application) -> None:
    """It was entered for the wrong patient."""
    number, to = encounter(app), app.pick("patient")
    app.update("encounter", number, patient_id=to, visit_id=None)
    for table in ("obs", "orders"):
        for part in app.numbers(table, f"encounter_id = {number}"):
            app.update(table, part, **{TABLES[table].owner: to})


WEIGHTS: dict[Callable[[Application], None], int] = {
    edit: 18,
    edit_contested: 14,
    see_patient: 10,
    observe: 8,
    register: 7,
    delete: 7,
    void: 5,
    correct: 4,
    prescribe: 4,
    move_house: 4,
    discharge: 4,
    sign_in: 4,
    edit_metadata: 4,
    see_elsewhere: 3,
    note_allergy: 3,
    add_user: 3,
    move_encounter: 2,
    add_concept: 2,
    purge_encounter: 1,
}


def work(app: Application, stop: threading.Event) -> None:
    next_look = 0.0
    while not stop.wait(app.random.uniform(0, 0.3)):
        [task] = app.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        # A late commit: later rows become visible first, and feedweir meets the locks.
        app.transact(task, delay=app.random.choices([0, 0.1, 1.5], [90, 9, 1])[0], is_kept=app.random.random() < 0.95)
        if (begun := time.monotonic()) > next_look:
            app.look()
            next_look = begun + max(0.5, 10 * (time.monotonic() - begun))
