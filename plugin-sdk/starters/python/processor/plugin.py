from dataclasses import dataclass

from sdk import Get, Message, Processor, Published, Reply, encode

__version__ = "0.1.0"


# Its fields are the plugin's settings.
@dataclass
class Plugin(Processor):
    """Turns an order into a lab's own JSON."""

    # Named in every order.
    clinic: str | None = None

    def process(
        self, entry: Published, record: Reply | None, get: Get
    ) -> list[Message]:
        if record is None:
            return []
        concept = record.json()["concept"]["uuid"]
        found = get("destination", f"codes/{encode(concept)}")
        if found.status == 404:
            raise LookupError(f"the lab has no code for {concept}")
        order = {
            "order": entry.uuid,
            "patient": entry.subject,
            "test": found.json()["code"],
            "clinic": self.clinic,
        }
        return [Message(order, path="orders")]
