#!/usr/bin/env bash
# Installs feedweir from its package, in a long run from git too, and uses each with its source gone.
set -euo pipefail
work=$1/packaging
mkdir "$work"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
install=(cargo install --quiet --debug --locked --target-dir "$target")

use() (
  mkdir "$work/$1/site"
  cd "$work/$1/site"
  ../bin/feedweir init >/dev/null
  ../bin/feedweir check >/dev/null
  ../bin/feedweir demo --listen 127.0.0.1:0 >demo.log 2>&1 &
  trap 'kill $!; wait' EXIT
  for _ in $(seq 600); do
    ! url=$(grep -o 'http://.*/recent' demo.log) || break
    sleep 0.1
  done
  curl -fsS --noproxy '*' "$url" | grep '<entry>' >/dev/null
  echo "packaging: installed from $1, and it works"
)

cargo package --quiet --locked --no-verify --allow-dirty --package feedweir --target-dir "$work"
tar -xzf "$work"/package/feedweir-*.crate -C "$work" --touch
"${install[@]}" --path "$work"/feedweir-*/ --root "$work/the-package"
rm -r "$work"/feedweir-*/
use the-package

[ -n "${FEEDWEIR_TEST_LONG:-}" ] || exit 0
if git rev-parse --quiet --verify HEAD >/dev/null 2>&1; then
  "${install[@]}" --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root "$work/git" feedweir
  use git
else
  echo "packaging: this is no git checkout, so installing from git was not tried"
fi
