# shellcheck shell=bash
# Sourced after common.sh: puts Node 22 or later on PATH, and installs the npm packages of tests/interop.

node_is_recent() {
    has node && [ "$(node -p 'parseInt(process.versions.node)')" -ge 22 ]
}

if ! node_is_recent; then
    [ -x "${tools:?}/node/bin/node" ] || conda_install "$tools/node" nodejs=22
    PATH=$tools/node/bin:$PATH
fi

if ! cmp -s tests/interop/package-lock.json tests/interop/node_modules/.installed-lock; then
    (cd tests/interop && npm ci --ignore-scripts --no-audit --no-fund)
    cp tests/interop/package-lock.json tests/interop/node_modules/.installed-lock
fi
