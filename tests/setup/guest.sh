# shellcheck shell=bash
# Unpacks what a small Linux guest boots from into $DATAFLAG_GUEST: Debian's kernel as vmlinuz, its
# UIO modules, and a static busybox.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

export DATAFLAG_GUEST=$TOOLS/guest

install_guest() {
    local kernel work=$DATAFLAG_GUEST/work
    [ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's binary, and is x86-64"
    once apt-lists private_apt update
    kernel=$(apt-cache -o Dir::State::lists="$TOOLS/apt/lists" -o Dir::Cache="$TOOLS/apt/cache" \
        depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
    [ -n "$kernel" ] || die "the package lists have no linux-image-amd64"
    mkdir -p "$work"
    (cd "$work" && private_apt download "$kernel" busybox-static)
    dpkg-deb -x "$work"/busybox-static_*.deb "$work"
    dpkg-deb --fsys-tarfile "$work/$kernel"_*.deb |
        tar -x -C "$work" --wildcards './boot/vmlinuz-*' '*/uio/uio.ko*' '*/uio/uio_cif.ko*'
    find "$work" -name '*.ko.xz' -exec xz -d {} +
    find "$work" -type f \( -name '*.ko' -o -path '*/bin/busybox' \) -exec mv -t "$DATAFLAG_GUEST" {} +
    mv "$work"/boot/vmlinuz-* "$DATAFLAG_GUEST/vmlinuz"
    rm -r "$work"
}

once guest install_guest
