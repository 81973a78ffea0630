"""The tables that the checker writes, and how it reads them with uuids in place of row numbers."""

import re
from functools import cache
from typing import NamedTuple

from sync_database import SCHEMA, Database
from sync_history import Key, Row


class Table(NamedTuple):
    # Each edit writes a new value here, which names that version of the row.
    version: str
    # This column leads to the patient. Metadata has none.
    owner: str = ""


TABLES = {
    "location": Table("description"),
    "concept": Table("description"),
    "concept_name": Table("name"),
    "concept_numeric": Table("units"),
    "drug": Table("strength"),
    "encounter_type": Table("description"),
    "visit_type": Table("description"),
    "visit_attribute_type": Table("name"),
    "person_attribute_type": Table("name"),
    "patient_identifier_type": Table("name"),
    "person": Table("gender", "person_id"),
    "patient": Table("allergy_status", "patient_id"),
    "person_name": Table("family_name", "person_id"),
    "person_address": Table("postal_code", "person_id"),
    "person_attribute": Table("value", "person_id"),
    "patient_identifier": Table("identifier", "patient_id"),
    "visit": Table("date_stopped", "patient_id"),
    "visit_attribute": Table("value_reference", "visit_id"),
    "encounter": Table("encounter_datetime", "patient_id"),
    "orders": Table("instructions", "patient_id"),
    "drug_order": Table("dosing_instructions", "order_id"),
    "obs": Table("comments", "person_id"),
    "allergy": Table("comments", "patient_id"),
    "allergy_reaction": Table("reaction_non_coded", "allergy_id"),
}
BASES = {"patient": "person", "drug_order": "orders", "concept_numeric": "concept"}
BODIES: dict[str, str] = dict(re.findall(r"create table (\w+) \((.*?)\n\);", SCHEMA, re.DOTALL))
NUMBERS = {table: body.split()[0] for table, body in BODIES.items()}
REFERENCES: dict[str, dict[str, str]] = {
    table: dict(re.findall(r"foreign key \((\w+)\) references (\w+)", body)) for table, body in BODIES.items()
}
REFERENCES["person"]["creator"] = REFERENCES["person_name"]["changed_by"] = "users"
REFERENCES["orders"]["concept_id"] = "concept"


def uuid_at(table: str, number: str) -> str:
    """In SQL, as are the next two."""
    base = BASES.get(table, table)
    return f"(select rtrim(r.uuid) from {base} r where r.{NUMBERS[base]} = {number})"


def own_uuid(table: str) -> str:
    return uuid_at(table, f"t.{NUMBERS[table]}") if table in BASES else "rtrim(t.uuid)"


def patient_of(table: str) -> str:
    if not (owner := TABLES[table].owner):
        return "''"
    holder = REFERENCES[table].get(owner, "person")
    if holder in ("person", "patient"):
        return uuid_at("person", f"t.{owner}")
    return uuid_at("person", f"(select h.patient_id from {holder} h where h.{NUMBERS[holder]} = t.{owner})")


@cache
def value_columns(db: Database, table: str) -> list[str]:
    return [column for column in db.columns(table) if column not in ("uuid", NUMBERS[table])]


def read(db: Database, table: str, where: str = "true", is_whole: bool = True) -> dict[Key, Row]:
    """Unless it is whole, a row has only its version and its patient."""
    columns, references = value_columns(db, table) if is_whole else [], REFERENCES[table]
    selected = [own_uuid(table), f"t.{TABLES[table].version}", patient_of(table)]
    selected += [uuid_at(references[name], f"t.{name}") if name in references else f"t.{name}" for name in columns]
    rows = {}
    for uuid, version, patient, *found in db.query(f"select {', '.join(selected)} from {table} t where {where}"):
        values = dict(zip(columns, found, strict=True))
        named = [Key(target, values[name]) for name, target in references.items() if values.get(name)]
        named += [Key(BASES[table], uuid)] if table in BASES else []
        # A uuid with no unique index may be there twice, which no edit has written.
        key = Key(table, uuid)
        rows[key] = Row("doubled" if key in rows else str(version), patient, values, frozenset(named))
    return rows


def read_all(db: Database, staff: set[str], is_whole: bool = True) -> dict[Key, Row]:
    """Without the people behind users, who travel as stubs."""
    rows = (item for table in TABLES for item in read(db, table, is_whole=is_whole).items())
    return {key: row for key, row in rows if row.patient not in staff}
