#!/usr/bin/env bash
# Audits the gate under a sanitizer: `thread` (the default) or `address`.
# The toolchain needs rust-src, as ThreadSanitizer must see the standard library's synchronization.
set -euo pipefail
cd "$(dirname "$0")/.."

sanitizer=${1:-thread}
export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zsanitizer=$sanitizer" TSAN_OPTIONS=halt_on_error=1
cargo run -Zbuild-std --ignore-rust-version --target "$(rustc --print host-tuple)" \
    --target-dir "target/sanitize-$sanitizer" -p vcore-verify --features vcore --example gate
