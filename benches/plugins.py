"""The starter's filter in each language: a call, a reload and a restart."""

import hashlib
import json
import os
import time

import job
from harness import Feedweir, wait_until


def measure(feedweir: Feedweir, language: str) -> str:
    feedweir.cli("plugin", "new", language, "--lang", language, "--kind", "filter")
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
    return f"| {language} | {call:.1f} | {len(wasm) / 1024:,.0f} | {live:.2f} | {restart:.2f} |"


def main() -> None:
    os.environ["PATH"] = os.environ["FEEDWEIR_TEST_PLUGIN_PATH"]
    feedweir = Feedweir(job.source(job.new_database()) + "[routes.main]\nsources = ['app']\nfilters = ['filter']\n")
    (feedweir.dir / "plugins").mkdir()
    feedweir.cli("outbox", "install", "app")
    feedweir.start_and_wait()
    print("| Language | A call, µs | File, KiB | From the file's arrival until it is live, s | A restart, s |")
    for language in ("rust", "c", "go", "js", "python"):
        print(measure(feedweir, language))
    feedweir.stop()


if __name__ == "__main__":
    main()
