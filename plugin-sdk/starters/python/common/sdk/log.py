"""Lines for feedweir's log. In a test or during the build they go to standard error."""

import sys
from collections.abc import Callable


def _print(level: str, message: str) -> None:
    print(f"{level}: {message}", file=sys.stderr)


sink: Callable[[str, str], None] = _print


def debug(message: object) -> None:
    """Detail, shown only when the admin asks for it."""
    sink("debug", str(message))


def info(message: object) -> None:
    """Something worth knowing."""
    sink("info", str(message))


def warn(message: object) -> None:
    """Something that may need attention."""
    sink("warn", str(message))


def error(message: object) -> None:
    """Something that went wrong."""
    sink("error", str(message))
