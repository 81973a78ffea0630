"""Gives `zoneinfo` and `dateutil` the time zones from memory, as a plugin has no files."""

import json
import zoneinfo
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

_PACKED = Path(__file__).parent.parent / "build" / "zones.json"
_ZONES: dict[str, str] = json.loads(_PACKED.read_text())


def _open(name: str) -> BytesIO:
    if name not in _ZONES:
        cure = "" if _ZONES else ": add tzdata to requirements.txt"
        raise zoneinfo.ZoneInfoNotFoundError(f"there is no time zone {name}{cure}")
    return BytesIO(_ZONES[name].encode("latin-1"))


class _ForDateutil:
    def get(self, name: str) -> Any:
        """Where `gettz` gives None, `astimezone` silently takes UTC. So this raises."""
        if name not in _ZONES and "/" not in name:
            # It may be a rule, such as EST5EDT or UTC+3.
            return None
        return import_module("dateutil.tz").tzfile(_open(name), name)


def install() -> None:
    zoneinfo.reset_tzpath([])
    vars(import_module("zoneinfo._common"))["load_tzdata"] = _open
    if find_spec("dateutil"):
        import_module("dateutil.tz.tz").TZPATHS.clear()
        vars(import_module("dateutil.zoneinfo"))["get_zonefile_instance"] = _ForDateutil
