# shellcheck shell=bash
# Sourced by the scripts beside it. Moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Everything that the scripts fetch goes here, so `cargo clean` removes it.
tools=$PWD/target/tools
mkdir -p "$tools"

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

has() {
    PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

# need COMMAND PACKAGE...: installs the Debian packages unless COMMAND is there.
need() {
    has "$1" || debian_install "${@:2}"
}

debian_install() {
    has apt-get || fail "install your system's equivalent of these Debian packages: $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    echo "Installing $*" >&2
    "${apt[@]}" update >&2
    "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

# conda_install PREFIX ARG...
conda_install() {
    has micromamba || fail "install micromamba, or provide ${*: -1} yourself"
    micromamba create -y -q -p "$1" -c conda-forge "${@:2}" >&2
}

# python_env NAME REQUIREMENTS: keeps a virtual environment at $tools/NAME in step with that file.
python_env() {
    local prefix=$tools/$1
    cmp -s "$2" "$prefix/installed.txt" && return
    python3 -c 'import ensurepip' 2>/dev/null || debian_install python3-venv
    python3 -m venv --clear "$prefix"
    "$prefix/bin/pip" install -q --disable-pip-version-check -r "$2"
    cp "$2" "$prefix/installed.txt"
}
