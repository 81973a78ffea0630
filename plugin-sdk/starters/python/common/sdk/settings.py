"""Reads JSON settings into a dataclass, by its annotations.

No message repeats a value, which may be a secret.
"""

from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")

_WORDS: dict[object, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    set: "a list",
    dict: "a table",
    NoneType: "null",
}


class SettingsError(Exception):
    """The admin's mistake, so it is shown with no type and no line."""


def read(cls: type[T], given: dict[str, Any], prefix: str = "") -> T:
    """Refuses a setting that is unknown, missing or of the wrong type."""
    hints = get_type_hints(cls)
    if hints and not is_dataclass(cls):
        raise TypeError(f"{cls.__name__} has fields, so it needs @dataclass")
    known = {f.name: f for f in fields(cls) if f.init} if is_dataclass(cls) else {}
    for name in given:
        if name not in known:
            expected = ", ".join(known) or "none"
            raise SettingsError(f'unknown setting "{prefix}{name}"; known: {expected}')
    values = {}
    for name, field in known.items():
        if name in given:
            values[name] = _convert(hints[name], given[name], prefix + name)
        elif field.default is MISSING and field.default_factory is MISSING:
            raise SettingsError(f'the setting "{prefix}{name}" is missing')
    return cls(**values)


def _convert(hint: Any, value: Any, name: str) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        refusals = []
        # So that a refusal speaks of the type that was meant, and not of null.
        for part in sorted(parts, key=lambda part: part is NoneType):
            try:
                return _convert(part, value, name)
            except SettingsError as refusal:
                refusals.append(refusal)
        raise refusals[0]
    if kind is Any:
        return value
    if kind is Literal:
        _expect(value in parts, name, " or ".join(map(repr, parts)))
        return value
    if isinstance(kind, type) and is_dataclass(kind):
        _expect(type(value) is dict, name, _WORDS[dict])
        return read(kind, value, f"{name}.")
    if kind not in _WORDS:
        raise TypeError(f'the setting "{name}" cannot be read from JSON as {hint}')

    # Not isinstance, by which True is an int.
    fits = type(value) is kind or (type(value), kind) in ((int, float), (list, set))
    _expect(fits, name, _WORDS[kind])
    item = parts[-1] if parts else Any
    if kind is dict:
        return {key: _convert(item, v, f"{name}.{key}") for key, v in value.items()}
    if kind in (list, set):
        return kind(_convert(item, v, f"{name}[{at}]") for at, v in enumerate(value))
    return value


def _expect(holds: bool, name: str, what: str) -> None:
    if not holds:
        raise SettingsError(f'the setting "{name}" must be {what}')
