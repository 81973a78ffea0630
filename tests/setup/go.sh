# shellcheck shell=bash
# The toolchain of the starter for Go. Sourced after tools.sh.

# The same test as in the starter's plugin.toml: go:wasmexport came with 1.24.
has_recent_go() {
  has go && has gofmt &&
    [[ $(cd / && GOWORK=off GOTOOLCHAIN=local go list -f '{{context.ReleaseTags}}' runtime 2>/dev/null) == *go1.24* ]]
}

install_go() {
  ! has_recent_go || return 0
  # Debian 12's is too old.
  conda_install go go-nocgo=1.26.3 ||
    give_up "Go 1.24 or later is missing. Put one on PATH (https://go.dev/doc/install), or install" \
      "micromamba, with which this script fetches go-nocgo from conda-forge."
  export PATH=${tools:?}/go/bin:$PATH
  has_recent_go || give_up "the Go in $tools/go does not run: delete that folder, and try again"
}

# lint_go DIR
lint_go() (
  cd "$1" || exit
  export CGO_ENABLED=0 GOWORK=off GOTOOLCHAIN=local GOFLAGS='-buildvcs=false -trimpath'
  if ! unformatted=$(gofmt -s -d . 2>&1) || [ -n "$unformatted" ]; then
    printf '%s\n' "$unformatted" >&2
    exit 1
  fi
  # The SDK has files for each: an author's own tests run natively.
  GOOS=wasip1 GOARCH=wasm go vet ./... && go vet ./...
)
