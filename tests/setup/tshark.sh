# shellcheck shell=bash
# Puts tshark on PATH, the independent reader of captures.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_tshark() {
    install_debs "$TOOLS/tshark" tshark
    expose "$TOOLS/tshark" tshark
}

have tshark || once tshark install_tshark
