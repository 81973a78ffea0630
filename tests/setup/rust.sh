# shellcheck shell=bash
# The tools that build and check code in Rust.

install_rust() {
  install_rust_linters
  install_wasm_target
}

# A whole toolchain, for where rustup is missing or cannot reach its server.
install_rust_from_conda() {
  conda_install rust-wasm rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
}

install_rust_linters() {
  ! { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 || return 0
  if has rustup; then
    echo "tests/run: installing with rustup: clippy and rustfmt"
    ! timeout 120 rustup component add clippy rustfmt || return 0
  fi
  install_rust_from_conda || give_up "Rust's linters are missing:" "  rustup component add clippy rustfmt"
  PATH=${tools:?}/rust-wasm/bin:$PATH
}

install_wasm_target() {
  local triple=wasm32-unknown-unknown
  wasm_path=$PATH
  [ ! -d "$(rustc --print target-libdir --target $triple)" ] || return 0
  if [ ! -e "${tools:?}/rust-wasm/complete" ] && has rustup; then
    echo "tests/run: installing with rustup: the target $triple"
    ! timeout 120 rustup target add $triple || return 0
  fi
  install_rust_from_conda || give_up "Rust's wasm target is missing:" "  rustup target add $triple"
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
