"""The starter's filter in each language: an edit and its test, a call, a reload and a restart."""

import hashlib
import json
import os
import time
import tomllib

import job
from harness import Feedweir, wait_until


def edit_and_test(feedweir: Feedweir, language: str, *flags: str) -> float:
    source = feedweir.dir / language / tomllib.loads((feedweir.dir / language / "plugin.toml").read_text())["source"]
    source.write_text(source.read_text().replace("one ward", f"one ward, {time.time()}"))
    begun = time.monotonic()
    feedweir.cli("plugin", "test", language, *flags)
    return time.monotonic() - begun


def measure(feedweir: Feedweir, language: str) -> str:
    feedweir.cli("plugin", "new", language, "--lang", language, "--kind", "filter")
    feedweir.cli("plugin", "build", language)
    native = ""
    if language not in ("rust", "c"):
        feedweir.cli("plugin", "test", language, "--native")
        native = f"{edit_and_test(feedweir, language, '--native'):.1f}"
    sandboxed = edit_and_test(feedweir, language)
    feedweir.cli("plugin", "build", language, "--out", "built")
    report = json.loads(feedweir.cli("plugin", "test", language, "--json", "--repeat", "50000"))
    wasm = (feedweir.dir / f"built/{language}.wasm").read_bytes()

    begun = time.monotonic()
    (feedweir.dir / "plugins/filter.wasm").write_bytes(wasm)
    live = (
        wait_until(
            lambda: feedweir.status()["plugins"]["filter"]["digest"] == hashlib.sha256(wasm).hexdigest(), every=0.02
        )
        - begun
    )
    feedweir.stop()
    begun = time.monotonic()
    feedweir.start_and_wait()
    restart = time.monotonic() - begun
    call = report["cases"][2]["microseconds_per_event"]
    size = len(wasm) / 1024
    return f"| {language} | {sandboxed:.1f} | {native} | {call:.1f} | {size:,.0f} | {live:.2f} | {restart:.2f} |"


def main() -> None:
    os.environ["PATH"] = os.environ["FEEDWEIR_TEST_PLUGIN_PATH"]
    feedweir = Feedweir(job.source(job.new_database()) + "[routes.main]\nsources = ['app']\nfilters = ['filter']\n")
    (feedweir.dir / "plugins").mkdir()
    feedweir.cli("outbox", "install", "app")
    feedweir.start_and_wait()
    print("| Language | Edit and test, s | `--native`, s | A call, µs | File, KiB | Until it is live, s | A restart, s |")
    for language in ("rust", "c", "go", "js", "python"):
        print(measure(feedweir, language))
    feedweir.stop()


if __name__ == "__main__":
    main()
