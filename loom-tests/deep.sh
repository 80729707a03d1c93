#!/usr/bin/env bash
# The deep set: higher preemption bounds and more seeds, then the embedders' example as they build it.
set -euo pipefail
cd "$(dirname "$0")/.."

VCORE_DEEP=1 cargo test --release --config profile.release.package.loom-tests.debug-assertions=true \
    -p loom-tests -- --show-output
RUSTFLAGS='--cfg loom' cargo test --manifest-path loom-tests/embedder/Cargo.toml
