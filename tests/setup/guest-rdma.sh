# shellcheck shell=bash
# Unpacks what a Linux guest with Soft-RoCE boots from into $DATAFLAG_RDMA_GUEST: Debian's kernel as
# vmlinuz, the modules, and a static busybox.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

export DATAFLAG_RDMA_GUEST=$TOOLS/guest-rdma
# In the order in which they load.
RDMA_MODULES=(crc32_generic dummy udp_tunnel ip6_udp_tunnel configfs ib_core ib_uverbs ib_cm iw_cm
    rdma_cm rdma_ucm rdma_rxe)

install_rdma_guest() {
    local kernel module patterns=() work=$DATAFLAG_RDMA_GUEST/work
    [ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's binary, and is x86-64"
    once apt-lists private_apt update
    kernel=$(apt-cache -o Dir::State::lists="$TOOLS/apt/lists" -o Dir::Cache="$TOOLS/apt/cache" \
        depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
    [ -n "$kernel" ] || die "the package lists have no linux-image-amd64"
    mkdir -p "$work"
    (cd "$work" && private_apt download "$kernel" busybox-static)
    dpkg-deb -x "$work"/busybox-static_*.deb "$work"
    for module in "${RDMA_MODULES[@]}"; do patterns+=("*/$module.ko*"); done
    dpkg-deb --fsys-tarfile "$work/$kernel"_*.deb |
        tar -x -C "$work" --wildcards './boot/vmlinuz-*' "${patterns[@]}"
    find "$work" -name '*.ko.xz' -exec xz -d {} +
    find "$work" -type f \( -name '*.ko' -o -path '*/bin/busybox' \) -exec mv -t "$DATAFLAG_RDMA_GUEST" {} +
    mv "$work"/boot/vmlinuz-* "$DATAFLAG_RDMA_GUEST/vmlinuz"
    rm -r "$work"
}

once guest-rdma install_rdma_guest
