# shellcheck shell=bash
# Puts one version of cbindgen on PATH, so that the header does not depend on the machine.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

CBINDGEN_VERSION=0.29.2
once "cbindgen-$CBINDGEN_VERSION" env CARGO_PROFILE_DEV_DEBUG=false \
    cargo install --debug --locked --force --root "$TOOLS" "cbindgen@$CBINDGEN_VERSION"
