# shellcheck shell=bash
# The first release's core, from this repository's history, in target/released.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

RELEASE=02ef78e

unpack_release() {
    local folder=$ROOT/target/released.partial
    git -C "$ROOT" cat-file -e "$RELEASE^{commit}" 2>/dev/null ||
        die "the first release, commit $RELEASE, is not in this clone: run 'git fetch --unshallow'"
    mkdir -p "$folder"
    git -C "$ROOT" archive "$RELEASE" Cargo.toml core | tar -x -C "$folder"
    sed -i 's/^members = .*/members = ["core"]/' "$folder/Cargo.toml"
    # A lock file cannot hold two local packages of one name and version.
    sed -i 's/^name = "dataflag-core"/name = "dataflag-core-released"/' "$folder/core/Cargo.toml"
    mv "$folder" "$ROOT/target/released"
}

(
    flock 9
    [ -d "$ROOT/target/released" ] || unpack_release
) 9>"$TOOLS/done/released.lock"
