#!/usr/bin/env bash
# The fleet's tests. They start their own etcd on loopback, and mostly wait for it.
set -euo pipefail

cargo test -p vcore --features etcd --lib fleet::
cargo test --workspace --all-features --test fleet -- --test-threads 6
cargo test --workspace --all-features --doc fleet_md
