# shellcheck shell=bash
# The tools that build and check plugins in Rust.

install_rust() {
  local triple=wasm32-unknown-unknown
  wasm_path=$PATH
  [ ! -d "$(rustc --print target-libdir --target $triple)" ] || return 0
  if [ ! -e "${tools:?}/rust-wasm/complete" ] && has rustup; then
    echo "tests/run: installing with rustup: the target $triple"
    ! timeout 120 rustup target add $triple || return 0
  fi
  conda_install rust-wasm rust=1.96.0 rust-std-$triple=1.96.0 ||
    give_up "Rust's wasm target is missing:" "  rustup target add $triple"
  wasm_path=$tools/rust-wasm/bin:$PATH
}

with_wasm_target() {
  env -u RUSTUP_TOOLCHAIN PATH="$wasm_path" "$@"
}

# lint_rust DIR
lint_rust() (
  cd "$1" && cargo fmt --check &&
    cargo clippy --quiet --all-targets -- -D warnings &&
    with_wasm_target cargo clippy --quiet --release --target wasm32-unknown-unknown -- -D warnings
)
