# shellcheck shell=bash
# The toolchain of the starter for C. Sourced after tools.sh, from the repository's root.

# Only a link shows that the linker and both libraries are there, and are of this clang's version.
links_c_for_wasi() {
  local probe status=0
  probe=$(mktemp)
  printf '#include <stdio.h>\nint main(void) { return puts(""); }\n' |
    sh plugin-sdk/starters/c/common/sdk/cc.sh -x c -o "$probe" - 2>/dev/null || status=1
  rm -f "$probe"
  return $status
}

install_c() {
  local missing=()
  if ! links_c_for_wasi; then
    [ -z "${WASI_SDK_PATH:-}" ] || give_up "WASI_SDK_PATH names no wasi-sdk that works: $WASI_SDK_PATH"
    missing+=(clang lld wasi-libc libclang-rt-dev-wasm32)
  fi
  has clang-tidy || missing+=(clang-tidy)
  [ ${#missing[@]} -gt 0 ] || return 0
  apt_install "${missing[@]}"
  links_c_for_wasi || give_up "$(command -v clang) cannot link for wasm32-wasi." \
    "Put the system's clang first on PATH, or set WASI_SDK_PATH to a wasi-sdk."
}

# lint_c DIR
lint_c() (
  cd "$1" || exit
  flags=(-std=gnu17 -Wall -Wextra -Wconversion -Wshadow -Werror)
  target=(--target=wasm32-wasi)
  [ -z "${WASI_SDK_PATH:-}" ] || target=(--target=wasm32-wasip1 "--sysroot=$WASI_SDK_PATH/share/wasi-sysroot")
  checks='-*,bugprone-*,cert-*,clang-analyzer-*,misc-*,performance-*,portability-*'
  # The canonical ABI fixes the order of parameters, and wasi-libc has no memcpy_s.
  checks+=',-bugprone-easily-swappable-parameters'
  checks+=',-clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling'
  # feedweir.h is meant to be all that an author includes.
  checks+=',-misc-include-cleaner'
  sh sdk/cc.sh "${flags[@]}" -fsyntax-only ./*.c sdk/*.c &&
    clang-tidy --quiet --config="{Checks: '$checks', WarningsAsErrors: '*', HeaderFilterRegex: 'sdk/'}" \
      ./*.c sdk/*.c -- "${target[@]}" "${flags[@]}"
)
