"""What the component exports. The build starts here."""

from wit_world import exports
from wit_world.exports import filter as interface
from wit_world.imports import types as wit

# isort: split
from plugin import Plugin

from . import glue
from .model import Drop, Keep

_instance = glue.Instance(Plugin)


class Filter(exports.Filter):
    def configure(self, settings: str) -> None:
        _instance.configure(settings)

    def evaluate(self, event: wit.Event) -> interface.Verdict:
        return glue.guard(lambda: _out(_instance.plugin.evaluate(glue.event_in(event))))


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
