# shellcheck shell=bash
# Unpacks Debian's libfabric, its headers and Open MPI into $DATAFLAG_FABRIC, and has programs find
# them there.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

export DATAFLAG_FABRIC=$TOOLS/fabric

install_fabric() {
    install_debs "$DATAFLAG_FABRIC" libfabric1 ibverbs-providers openmpi-bin iproute2
    unpack_debs "$DATAFLAG_FABRIC" libfabric-dev
}

once fabric install_fabric
