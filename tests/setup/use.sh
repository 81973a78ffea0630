# shellcheck shell=bash

# use WHAT COMMAND...: starts an installed feedweir in an empty folder, with no Rust on the path, and reads the demo's feed.
use() (
  local what=$1 url
  shift
  cd "$(mktemp -d -p "${work:?}")" || exit
  export PATH=/usr/bin:/bin
  "$@" init >/dev/null
  "$@" check >/dev/null
  "$@" demo --listen 127.0.0.1:0 >demo.log 2>&1 &
  trap 'kill $!; wait' EXIT
  for _ in $(seq 1200); do
    ! url=$(grep -o 'http://.*/recent' demo.log) || break
    sleep 0.1
  done
  curl -fsS --noproxy '*' "$url" | grep '<entry>' >/dev/null || { cat demo.log && exit 1; }
  echo "packaging: installed from $what, and it works"
)
