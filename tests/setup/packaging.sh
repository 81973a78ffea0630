#!/usr/bin/env bash
# Packages the program that the tests have built. Then installs feedweir from its crate, in a long run from git too, and uses each
# with its source gone.
set -euo pipefail
work=$1/packaging
mkdir "$work"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
install=(cargo install --quiet --debug --locked --target-dir "$target")

source tests/setup/use.sh

DPKG_DEB_COMPRESSOR_TYPE=none deploy/package --binary "$target/debug/feedweir" "$work/packages" >/dev/null
tests/setup/try-packages "$work/packages"

cargo package --quiet --locked --no-verify --allow-dirty --package feedweir --target-dir "$work"
tar -xzf "$work"/package/feedweir-*.crate -C "$work" --touch
"${install[@]}" --path "$work"/feedweir-*/ --root "$work/crate"
rm -r "$work"/feedweir-*/
use "the crate" "$work/crate/bin/feedweir"

[ -n "${FEEDWEIR_TEST_LONG:-}" ] || exit 0
if git rev-parse --quiet --verify HEAD >/dev/null 2>&1; then
  "${install[@]}" --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$work/git" feedweir
  use git "$work/git/bin/feedweir"
else
  echo "packaging: this is no git checkout, so installing from git was not tried"
fi
