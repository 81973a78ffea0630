"""Puts an exception into one line for the admin, and adds the stack for the author."""

from traceback import walk_tb

from .settings import SettingsError

_FOLDER = __file__.removesuffix("sdk/errors.py")
# The packages lie here in componentize-py's build, and here in a native run.
_PACKAGES = ("/1/", f"{_FOLDER}build/packages/")


def describe(error: BaseException) -> str:
    """Its type, its message, the plugin's line, and any limit that lies behind it."""
    if isinstance(error, SettingsError):
        return str(error)
    place = module = stack = ""
    for frame, line in walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        root = next(filter(file.startswith, (*_PACKAGES, _FOLDER)), None)
        if root and not file.startswith(f"{_FOLDER}sdk/"):
            here = f" ({file.removeprefix(root)}:{line})"
            stack = f"\n    at {frame.f_code.co_name}{here}{stack}"
            place = here if root == _FOLDER else place
    message = ": ".join(filter(None, (type(error).__name__, str(error))))
    return "; ".join(filter(None, (message + place, _limit(error, module)))) + stack


def _limit(error: BaseException, module: str) -> str | None:
    if isinstance(error, ImportError):
        missing = error.name or "the module"
        return f"import {missing} at the top of the file, so that it is packed"
    if isinstance(error, LookupError) and str(error).startswith("unknown encoding"):
        return "import encodings.NAME at the top of the file, so that it is packed"
    if isinstance(error, KeyError) and module == "os":
        return "a plugin has no environment variables: use a setting"
    if isinstance(error, OSError) and module in ("socket", "urllib.request"):
        return "a plugin has no network"
    if isinstance(error, OSError) and error.filename is not None:
        return "a plugin has no files: use a setting"
    return None
