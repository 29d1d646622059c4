# shellcheck shell=bash
# Unpacks Debian's libfabric with its headers, Open MPI and iproute2 into $DATAFLAG_FABRIC, and has
# programs find them there.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

export DATAFLAG_FABRIC=$TOOLS/fabric

install_fabric() {
    install_debs "$DATAFLAG_FABRIC" libfabric1 ibverbs-providers openmpi-bin libopenmpi3 iproute2
    unpack_debs "$DATAFLAG_FABRIC" libfabric-dev
}

once fabric install_fabric

fabric_libraries=$DATAFLAG_FABRIC/usr/lib/$(uname -m)-linux-gnu
# Installing PSM would link this name to its library.
for psm in "$DATAFLAG_FABRIC"/usr/lib/libpsm1/libpsm_infinipath.so.1.*; do
    [ ! -e "$psm" ] || ln -sf "$psm" "$fabric_libraries/libpsm_infinipath.so.1"
done
export LD_LIBRARY_PATH=$fabric_libraries:${fabric_libraries/usr\/lib/lib}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PATH=$PATH:$DATAFLAG_FABRIC/bin:$DATAFLAG_FABRIC/sbin:$DATAFLAG_FABRIC/usr/bin

# Open MPI looks for its parts where it was built to be.
export OPAL_PREFIX=$DATAFLAG_FABRIC/usr OPAL_LIBDIR=$fabric_libraries/openmpi/lib
export OPAL_PKGLIBDIR=$OPAL_LIBDIR/openmpi3 OPAL_PKGDATADIR=$OPAL_PREFIX/share/openmpi
export OPAL_SYSCONFDIR=$DATAFLAG_FABRIC/etc/openmpi
if [ -d "$fabric_libraries/pmix2" ]; then
    export PMIX_PREFIX=$fabric_libraries/pmix2 PMIX_INSTALL_PREFIX=$fabric_libraries/pmix2
fi
