"""The last step of the build: mends a leak in componentize-py 0.25's runtime.

Its `cabi_realloc` takes a block from the heap even for an empty list or string, and
nothing frees a block of no bytes. Most events hold several, so an instance would fill
its memory in some hundred thousand calls. This makes the function return at once for
no bytes, with the alignment as the address, as wasi-libc's does.

The new code takes the room of a check that the alignment is a power of two, which the
component model guarantees. So no length or offset in the file changes.
"""

import re
import sys
from pathlib import Path

_INDEX = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# One local; take 16 bytes of stack; open three blocks; assert that nothing is resized.
_START = (
    rb"(?<=\x01\x01\x7f)(\x23%b\x41\x10\x6b\x22\x04\x24%b"
    rb"\x02\x40\x02\x40\x02\x40\x20\x00\x0d\x00\x20\x01\x0d\x01)"
) % (_INDEX, _INDEX)
# local.get align; i32.popcnt; i32.const 1; i32.ne; br_if 2
_CHECK_ALIGNMENT = b"\x20\x02\x69\x41\x01\x47\x0d\x02"
# local.get align; local.get size; i32.eqz; br_if 0; drop
_RETURN_IF_EMPTY = b"\x20\x02\x20\x03\x45\x0d\x00\x1a"


def mend(path: Path) -> None:
    mended, places = re.subn(
        _START + re.escape(_CHECK_ALIGNMENT),
        lambda found: _RETURN_IF_EMPTY + found[1],
        path.read_bytes(),
    )
    if places == 1:
        path.write_bytes(mended)
    else:
        print(
            "warning: sdk/mend.py does not know this runtime of componentize-py."
            " Look for a leak with: feedweir plugin test --repeat 200000",
            file=sys.stderr,
        )


if __name__ == "__main__":
    mend(Path(sys.argv[1]))
