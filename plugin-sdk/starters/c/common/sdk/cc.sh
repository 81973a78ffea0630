#!/bin/sh
# Runs a C compiler for WASI: wasi-sdk's if WASI_SDK_PATH names one, or else the system's clang.
if [ -n "${WASI_SDK_PATH:-}" ]; then
  exec "$WASI_SDK_PATH/bin/clang" --sysroot="$WASI_SDK_PATH/share/wasi-sysroot" "$@"
fi
exec clang --target=wasm32-wasi "$@"
