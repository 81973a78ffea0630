"""Describes a plugin from its dataclass. It reads the source, so it runs in the build."""

import inspect
import json
import re
import sys
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    NoneType: "null",
}
# The comment above a field describes it.
_COMMENTED = re.compile(r"^((?:[ \t]*#.*\n)+)[ \t]*(\w+):", re.MULTILINE)


def describe(cls: type) -> str:
    # A dataclass with no docstring gets its signature as one.
    summary = cls.__doc__ or ""
    is_written = summary and not summary.startswith(f"{cls.__name__}(")
    return json.dumps(
        {
            "version": getattr(sys.modules[cls.__module__], "__version__", None),
            "summary": inspect.cleandoc(summary) if is_written else None,
            "settings": _table(cls, ()),
        },
        default=str,
    )


def _table(cls: type, within: tuple[type, ...]) -> dict[str, Any]:
    if cls in within:
        return {"type": "object"}
    hints, properties, required = get_type_hints(cls), {}, []
    try:
        comments = {n: text for text, n in _COMMENTED.findall(inspect.getsource(cls))}
    except OSError:
        comments = {}
    for field in [f for f in fields(cls) if f.init] if is_dataclass(cls) else []:
        schema = properties[field.name] = _schema(hints[field.name], (*within, cls))
        if field.name in comments:
            lines = comments[field.name].splitlines()
            schema["description"] = " ".join(line.strip(" \t#") for line in lines)
        if field.default is MISSING and field.default_factory is MISSING:
            required.append(field.name)
        elif type(field.default) in _TYPES:
            schema["default"] = field.default
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _schema(hint: Any, within: tuple[type, ...]) -> dict[str, Any]:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return {"anyOf": [_schema(part, within) for part in parts]}
    if kind is Literal:
        return {"enum": list(parts)}
    if isinstance(kind, type) and is_dataclass(kind):
        return _table(kind, within)
    item = _schema(parts[-1], within) if parts else {}
    if kind in (list, set):
        return {"type": "array", "items": item}
    if kind is dict:
        return {"type": "object", "additionalProperties": item}
    return {"type": _TYPES[kind]} if kind in _TYPES else {}
