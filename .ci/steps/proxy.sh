#!/usr/bin/env bash
# Runs the gateway between nginx, HAProxy, curl, gunicorn, uvicorn and grpcio. It needs the `vcore`
# binary that `cargo test --workspace` has built.
set -euo pipefail
export PATH=$PATH:/usr/sbin PYTHONDONTWRITEBYTECODE=1

if ! type nginx haproxy curl openssl &>/dev/null || ! python3 -c 'import ensurepip' 2>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        nginx-light haproxy curl openssl python3-venv
fi

target_directory=$(realpath "${CARGO_TARGET_DIR:-target}")
venv=$target_directory/interop-venv
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -r gateway/tests/interop/requirements.txt
VCORE_BINARY=$target_directory/debug/vcore "$venv/bin/python" gateway/tests/interop/test_interop.py --verbose
