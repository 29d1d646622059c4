# shellcheck shell=bash
# Puts tcpdump on PATH, the independent judge of the NIC offload's checksums.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_tcpdump() {
    install_debs "$TOOLS/tcpdump" tcpdump
    # It would otherwise switch to a user that only a real installation creates.
    expose "$TOOLS/tcpdump" tcpdump -Z "$(id -un)"
}

have tcpdump || once tcpdump install_tcpdump
