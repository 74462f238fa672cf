# shellcheck shell=bash
# Sourced after common.sh: puts Node 22 or later on PATH, and installs the npm packages of tests/interop.

has_node() {
    has node && [ "$(node -p 'parseInt(process.versions.node)')" -ge "$1" ]
}

if ! has_node 22; then
    # conda-forge's build takes three times as long to start, and the tests start thousands of servers.
    if has_node 20; then
        SERVER_NODE=$(command -v node)
        export SERVER_NODE
    fi
    [ -x "${tools:?}/node/bin/node" ] || conda_install "$tools/node" nodejs=22
    PATH=$tools/node/bin:$PATH
fi

if ! cmp -s tests/interop/package-lock.json tests/interop/node_modules/.installed-lock; then
    (cd tests/interop && npm ci --ignore-scripts --no-audit --no-fund)
    cp tests/interop/package-lock.json tests/interop/node_modules/.installed-lock
fi
