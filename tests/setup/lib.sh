# shellcheck shell=bash
# What the set-up scripts share. They install under target/tools, and change nothing else.
#
# Source the script of each tool that you need, from any folder, and the tool is then on PATH:
#
#     . tests/setup/qemu.sh

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLS=${DATAFLAG_TOOLS:-$ROOT/target/tools}
mkdir -p "$TOOLS/bin" "$TOOLS/done"

die() {
    echo "error: $*" >&2
    exit 1
}

# prepend_path FOLDER
prepend_path() {
    case ":$PATH:" in
    *":$1:"*) ;;
    *) export PATH="$1:$PATH" ;;
    esac
}

prepend_path "$TOOLS/bin"

# once NAME COMMAND...: runs COMMAND unless it has succeeded before, and shows its output only if it
# fails. Callers that race take turns.
once() {
    local stamp=$TOOLS/done/$1 name=$1
    shift
    [ ! -e "$stamp" ] || return 0
    (
        flock 9
        [ ! -e "$stamp" ] || exit 0
        echo "setting up $name in $TOOLS" >&2
        # In the background, because a command whose status is tested would ignore `set -e`.
        ("$@") >"$stamp.log" 2>&1 9>&- &
        wait $! || {
            tail -n 20 "$stamp.log" >&2
            die "could not set up $name"
        }
        touch "$stamp"
    ) 9>"$stamp.lock"
}

# private_apt ARGUMENT...: apt-get with package lists and a cache of its own, which needs no root.
private_apt() {
    command -v apt-get >/dev/null || die "there is no apt-get: install the tool yourself"
    mkdir -p "$TOOLS/apt/lists/partial" "$TOOLS/apt/cache/archives/partial"
    apt-get -q -o Dir::State::lists="$TOOLS/apt/lists" -o Dir::Cache="$TOOLS/apt/cache" \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 \
        -o Acquire::Languages=none "$@"
}

# unpack_debs FOLDER PACKAGE...: unpacks exactly these Debian packages into FOLDER.
unpack_debs() {
    local folder=$1 downloads
    shift
    once apt-lists private_apt update
    mkdir -p "$folder"
    downloads=$(mktemp -d "$TOOLS/apt/debs.XXXXXX")
    (cd "$downloads" && private_apt download "$@")
    printf '%s\0' "$downloads"/*.deb | xargs -0 -P 2 -I{} dpkg-deb -x {} "$folder"
    rm -r "$downloads"
}

# install_debs FOLDER PACKAGE...: likewise, with those of their dependencies that the machine lacks.
install_debs() {
    local folder=$1 plan packages
    shift
    once apt-lists private_apt update
    plan=$(private_apt -s install --reinstall --no-install-recommends "$@")
    mapfile -t packages < <(awk '/^Inst/ { print $2 }' <<<"$plan")
    unpack_debs "$folder" "${packages[@]}"
}

# expose FOLDER PROGRAM [ARGUMENT...]: puts FOLDER/usr/bin/PROGRAM on PATH, with the libraries that
# were unpacked beside it, and these first arguments.
expose() {
    local folder=$1 program=$2 arch
    shift 2
    arch=$(uname -m)-linux-gnu
    [ -x "$folder/usr/bin/$program" ] || die "no package had $program"
    {
        echo '#!/usr/bin/env bash'
        printf 'export LD_LIBRARY_PATH=%q\n' "$folder/usr/lib/$arch:$folder/lib/$arch"
        printf '%q ' exec "$folder/usr/bin/$program" "$@"
        echo '"$@"'
    } >"$TOOLS/bin/$program"
    chmod +x "$TOOLS/bin/$program"
}

# build_programs: the command and the examples, with the features that `cargo test --workspace` gives
# them, so that nothing is compiled twice. For the same reason, suites run tests with `--workspace`.
build_programs() {
    cargo build --locked --manifest-path "$ROOT/Cargo.toml" --workspace --bins --examples
}

# have PROGRAM...: whether all of them are on PATH.
have() {
    local program
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}
