from dataclasses import dataclass

from sdk import Event, Filter, Verdict, drop, keep

__version__ = "0.1.0"


# Its fields are the plugin's settings.
@dataclass
class Plugin(Filter):
    """Keeps the events of one ward."""

    # Without one, every event is kept.
    ward: str | None = None

    def evaluate(self, event: Event) -> Verdict:
        if self.ward is not None and event.attributes.get("ward") != self.ward:
            return drop("it is not of this ward")
        return keep()
