"""Builds the plugin with its packages: build.py [--world WORLD OUTPUT]

With no arguments it only fetches the packages and the time zones.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zoneinfo
from pathlib import Path

BUILD = Path("build")
PACKAGES = BUILD / "packages"
REQUIREMENTS = Path("requirements.txt")
# componentize-py 0.25 embeds this version. A wheel for any platform is pure Python.
PURE_WHEELS = "--only-binary=:all: --platform=any --python-version=3.14 --abi=none"
NOT_SOURCES = ("build", "__pycache__", "cases.json", "README.md")


def install_packages() -> None:
    wanted = REQUIREMENTS.read_text("utf-8-sig") if REQUIREMENTS.exists() else ""
    installed = PACKAGES / "installed.txt"
    if installed.exists() and installed.read_text("utf-8") == wanted:
        return
    shutil.rmtree(PACKAGES, ignore_errors=True)
    if any(line.strip()[:1] not in ("", "#") for line in wanted.splitlines()):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        options = [*PURE_WHEELS.split(), f"--target={PACKAGES}", f"-r{REQUIREMENTS}"]
        if subprocess.run([*pip, *options], check=False).returncode != 0:
            sys.exit(f"error: {REQUIREMENTS} may name only wheels of pure Python")
    PACKAGES.mkdir(parents=True, exist_ok=True)
    installed.write_text(wanted, "utf-8")


def pack_zones() -> None:
    """Takes them from the package tzdata if it is required, and else from this machine."""
    folders = [PACKAGES / "tzdata/zoneinfo", *map(Path, zoneinfo.TZPATH)]
    zones = {}
    for folder in [folder for folder in folders if folder.is_dir()][:1]:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            name, data = file.relative_to(folder).as_posix(), file.read_bytes()
            is_variant = name.startswith(("posix", "right/", "localtime"))
            if data.startswith(b"TZif") and not is_variant:
                zones[name] = data.decode("latin-1")
    (BUILD / "zones.json").write_text(json.dumps(zones))


def digest_of_sources() -> str:
    digest = hashlib.sha256((BUILD / "zones.json").read_bytes())
    for folder, folders, files in os.walk(".", followlinks=True):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in NOT_SOURCES)
        for name in sorted(files):
            if name[0] != "." and name not in NOT_SOURCES and name[-5:] != ".wasm":
                file = Path(folder, name)
                digest.update(bytes(file) + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def build(world: str, output: str) -> None:
    """The same sources keep their component, and so what feedweir compiled from it."""
    component, stamp = BUILD / "plugin.wasm", BUILD / "built.txt"
    sources = digest_of_sources()
    if not (component.exists() and stamp.exists() and stamp.read_text() == sources):
        stamp.unlink(missing_ok=True)
        tool = f"componentize-py --quiet --wit-path wit --world {world}"
        task = f"componentize sdk.main -p . -p {PACKAGES} --output {component}"
        # A backtrace of the tool itself would bury the error in plugin.py.
        quiet = {**os.environ, "RUST_BACKTRACE": "0"}
        mend = [sys.executable, "-I", "sdk/mend.py", str(component)]
        for command in (f"{tool} {task}".split(), mend):
            if subprocess.run(command, env=quiet, check=False).returncode != 0:
                sys.exit(1)
        stamp.write_text(sources)
    shutil.copyfile(component, output)


if __name__ == "__main__":
    install_packages()
    pack_zones()
    if len(sys.argv) > 1:
        build(*sys.argv[2:])
