"""The application's records, and whose they are. The ids collide, as those of several tables would."""

import uuid
from random import Random
from typing import NamedTuple


class Record(NamedTuple):
    """Its uuid is its place in `RECORDS`, as text."""

    # An erasure or a mark names this id: the record's subject, or else its own uuid.
    owner: str
    has_subject: bool = True


def uuids(word: str, count: int) -> list[str]:
    return [str(uuid.uuid5(uuid.NAMESPACE_OID, f"{word} {index}")) for index in range(count)]


# Only these are erased and marked. Records 3 and 7 belong to others, and must not go with subjects 3 and 7.
UUIDS, NUMBERS = uuids("struck", 4), ["3", "7", "36", "37"]
# Each of these numbers holds one of those as a part of its text.
SPARED = [*uuids("spared", 4), "17", "73", "360", "137"]
RECORDS = [
    *map(Record, SPARED * 2 + UUIDS * 3 + NUMBERS * 2),
    *(Record(str(number), has_subject=False) for number in range(36, 40)),
]


def is_spared(record: int) -> bool:
    return RECORDS[record].owner not in UUIDS + NUMBERS


def spell(owner: str, random: Random) -> str:
    """A UUID means the same in either case."""
    return owner.upper() if random.random() < 0.4 else owner
