#!/usr/bin/env bash
# Drives the gateway's Livy protocol with `livy` and sparkmagic from PyPI.
set -euo pipefail

if ! python3 -c 'import ensurepip' 2>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-venv
fi

venv=$(realpath "${CARGO_TARGET_DIR:-target}")/livy-venv
python3 -m venv "$venv"
install=("$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts)
"${install[@]}" -r gateway/tests/interop/livy-requirements.txt
"${install[@]}" --no-deps sparkmagic==0.23.0 hdijupyterutils==0.23.0 requests-kerberos==0.15.0
VCORE_LIVY_PYTHON=$venv/bin/python cargo test --workspace --test gateway -- --ignored livy::clients
