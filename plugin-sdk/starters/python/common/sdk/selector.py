"""Describes the events that a filter may keep, so that feedweir can skip the others."""

from dataclasses import dataclass
from typing import Literal

FieldName = Literal["source", "kind", "action", "uuid", "subject", "tag"]


@dataclass(slots=True)
class Condition:
    """What `attribute` and `field` give."""

    name: str
    is_attribute: bool
    any_of: list[str]
    or_absent: bool


# An event is selected if it meets every condition of at least one of the lists.
Selector = list[list[Condition]]


def attribute(name: str, *any_of: str, or_absent: bool = False) -> Condition:
    """The attribute matches one of the patterns: `*` is any text, in any case."""
    return Condition(name, True, list(any_of), or_absent)


def field(name: FieldName, *any_of: str, or_absent: bool = False) -> Condition:
    """As `attribute`, for another part of the event. `tag` is any one of its tags."""
    return Condition(name, False, list(any_of), or_absent)
