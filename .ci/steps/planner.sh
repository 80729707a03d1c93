#!/usr/bin/env bash
# Replays real job logs. They are not in the repository, so this runs only where a copy exists.
set -euo pipefail

traces=${VCORE_TRACES:-../shared/traces}
if [[ ! -d $traces ]]; then
    echo "skipped: $traces does not exist"
    exit 0
fi
VCORE_TRACES=$(realpath "$traces") cargo test --workspace --test planner -- --ignored traces::
