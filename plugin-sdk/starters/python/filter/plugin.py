from dataclasses import dataclass

from sdk import Event, Filter, Verdict, drop, keep


@dataclass
class Plugin(Filter):
    """Its fields are the plugin's settings."""

    # Without one, every event is kept.
    ward: str | None = None

    def evaluate(self, event: Event) -> Verdict:
        if self.ward is not None and event.attributes.get("ward") != self.ward:
            return drop("it is not of this ward")
        return keep()
