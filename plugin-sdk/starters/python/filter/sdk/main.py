"""What the component exports. The build starts here."""

from typing import TYPE_CHECKING

from wit_world import exports
from wit_world.exports import filter as interface
from wit_world.exports import selector
from wit_world.imports import types as wit

from . import glue
from .model import Drop, Keep
from .selector import Condition

if TYPE_CHECKING:
    from plugin import Plugin

_instance: "glue.Instance[Plugin]" = glue.Instance()


class Description(exports.Description):
    def describe(self) -> str:
        return _instance.description


class Filter(exports.Filter):
    def configure(self, settings: str) -> None:
        _instance.configure(settings)

    def evaluate(self, event: wit.Event) -> interface.Verdict:
        return glue.guard(lambda: _out(_instance.plugin.evaluate(glue.event_in(event))))


class Selector(exports.Selector):
    def select(self) -> list[list[selector.Test]] | None:
        return glue.guard(_select)


_FIELDS: dict[str, selector.Field] = {
    "source": selector.Field_Source(),
    "kind": selector.Field_Kind(),
    "action": selector.Field_Action(),
    "uuid": selector.Field_Uuid(),
    "subject": selector.Field_Subject(),
    "tag": selector.Field_Tag(),
}


def _select() -> list[list[selector.Test]] | None:
    given = _instance.plugin.select()
    if given is None:
        return None
    return [
        [_test(one) for one in glue.expect(conditions, list, "each part of a selector")]
        for conditions in glue.expect(given, list, "a selector")
    ]


def _test(given: object) -> selector.Test:
    condition = glue.expect(given, Condition, "each condition")
    name = glue.text(condition.name, "a condition's name")
    field = selector.Field_Attribute(name) if condition.is_attribute else _FIELDS[name]
    patterns = [glue.text(pattern, "a pattern") for pattern in condition.any_of]
    return selector.Test(field, patterns, bool(condition.or_absent))


def _out(verdict: object) -> interface.Verdict:
    match verdict:
        case Keep(tags):
            return interface.Verdict_Keep(glue.tags_out(tags))
        case Drop(None):
            return interface.Verdict_Drop(None)
        case Drop(reason):
            return interface.Verdict_Drop(glue.text(reason, "the reason"))
    given = type(verdict).__name__
    raise TypeError(f"evaluate must return keep() or drop(), not {given}")
