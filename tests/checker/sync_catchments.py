"""The three sites, and whose patient is whose."""

from collections.abc import Iterable

from sync_history import PARENT, History, Key, Row

CATCHMENTS = {
    "ahero": "{ locations = ['Ahero'] }",
    "bondo": "{ pattern = 'KE%*%*%Bondo%*' }",
    "chiga": "{ locations = ['Chiga'], pattern = 'KE%*%*%Chiga%*' }",
}
# Each is a location and a village. Each location has a ward below it.
PLACES = {PARENT: "Kisumu", "ahero": "Ahero", "bondo": "Bondo", "chiga": "Chiga"}
BY_LOCATION = {name: site for site in ("ahero", "chiga") for name in (PLACES[site], f"{PLACES[site]} ward")}
BY_VILLAGE = {PLACES[site]: site for site in ("bondo", "chiga")}
PLACED = ("patient_identifier", "visit", "encounter")


def placed(history: History, site: str, rows: Iterable[tuple[Key, Row]]) -> set[str]:
    """The patients whom any of these rows gives to the site."""
    locations = {
        key.uuid
        for key, (made, *_) in history.edits.items()
        if key.table == "location" and made.row and BY_LOCATION.get(made.row.values["name"]) == site
    }
    return {
        row.patient
        for key, row in rows
        if (key.table in PLACED and not row.values["voided"] and row.values["location_id"] in locations)
        or (key.table == "person_address" and BY_VILLAGE.get(row.values["city_village"]) == site)
    }


def registered(history: History, site: str) -> set[str]:
    return {key.uuid for key, (made, *_) in history.edits.items() if key.table == "person" and made.site == site}


def ever(history: History, site: str) -> set[str]:
    """The patients who may have been the site's at some time."""
    versions = ((key, edit.row) for key, edits in history.edits.items() for edit in edits if edit.row)
    return placed(history, site, versions) | registered(history, site)


def now(history: History, site: str, rows: dict[str, dict[Key, Row]]) -> tuple[set[str], set[str]]:
    """Gives the patients who surely are the site's, and those whom it holds and has surely lost.

    When a restore takes a patient from the parent, whichever site brings them back has registered them.
    """
    people = [step for step in history.steps if step.key.table == "person"]
    forgotten = {step.key.uuid for step in people if (step.site, step.by, step.row) == (PARENT, "restore", None)}
    contested = forgotten & {step.key.uuid for step in people if step.site not in (PARENT, site)}
    here, there = ({key.uuid for key in rows[name] if key.table == "person"} for name in (site, PARENT))
    own = placed(history, site, rows[PARENT].items()) | (registered(history, site) - contested) | (here - there)
    return own, here - own - forgotten
