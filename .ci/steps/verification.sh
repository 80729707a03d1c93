#!/usr/bin/env bash
# A downstream crate's loom model, with the kernel built under `--cfg loom`.
set -euo pipefail

RUSTFLAGS='--cfg loom' cargo test --manifest-path loom-tests/embedder/Cargo.toml
