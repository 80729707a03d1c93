#!/usr/bin/env bash
# Type-checks the pingora example, which is outside the workspace.
set -euo pipefail

# A check links nothing, so the build scripts of the C libraries are overridden: no CMake is needed.
host=$(rustc --print host-tuple)
cargo fmt --manifest-path examples/pingora/Cargo.toml --check
cargo check --manifest-path examples/pingora/Cargo.toml --target-dir target \
    --config "target.$host.z-ng.rustc-link-lib=[]" \
    --config "target.$host.zstd.rustc-link-lib=[]"
