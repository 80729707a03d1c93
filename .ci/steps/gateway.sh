#!/usr/bin/env bash
# Checks the gateway's metrics and the files in deploy/ with promtool and systemd-analyze.
set -euo pipefail

tools_directory=$(mktemp -d)
trap 'rm -rf "$tools_directory"' EXIT
export PATH="$PATH:$tools_directory/usr/bin"

if ! command -v promtool >/dev/null || ! command -v systemd-analyze >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends systemd procps
    # Installing the package would start a Prometheus server. Debian 13 packages promtool apart.
    package=prometheus
    if apt-cache show promtool 2>/dev/null | grep -q '^Package:'; then package=promtool; fi
    (cd "$tools_directory" && apt-get download -qq "$package" && dpkg-deb --extract ./*.deb .)
fi

cargo test --workspace --test gateway_process -- --ignored deploy::
