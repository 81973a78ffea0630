"""The rule for link templates, which is also that of feedweir's built-in builder."""

import re
from collections.abc import Callable
from urllib.parse import quote

# `%s` is a placeholder even between braces.
_PLACEHOLDER = re.compile(r"%s|\{((?:(?!%s)[^{}])+)\}")


def encode(value: str) -> str:
    """Percent-encodes a value, so that it stays one path segment or one query value."""
    return quote(value, safe="")


def fill(template: str, value_of: Callable[[str], str | None]) -> str:
    """Replaces each placeholder with its value, percent-encoded.

    One with no value stays as it is. So does one whose value is empty, `.` or `..`:
    however it is encoded, clients would follow such a link to another resource.
    """

    def filled(placeholder: re.Match[str]) -> str:
        value = value_of(placeholder[1] or "uuid")
        if value is None or value in ("", ".", ".."):
            return placeholder[0]
        return encode(value)

    return _PLACEHOLDER.sub(filled, template)
