# shellcheck shell=bash
# Unpacks what a small Linux guest boots from into $DATAFLAG_GUEST: Debian's kernel as vmlinuz, its
# UIO and VFIO modules, and a static busybox.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

export DATAFLAG_GUEST=$TOOLS/guest-amd64

# install_guest ARCHITECTURE FLAVOUR [MODULE_PATTERN...]: fills $TOOLS/guest-ARCHITECTURE.
install_guest() {
    local kernel folder=$TOOLS/guest-$1 flavour=$2
    local work=$folder/work options=(-o APT::Architecture="$1" -o APT::Architectures="$1")
    if [ "$1" = "$(dpkg --print-architecture)" ]; then
        once apt-lists private_apt update
        options+=(-o Dir::State::lists="$TOOLS/apt/lists" -o Dir::Cache="$TOOLS/apt/cache")
    else
        mkdir -p "$work/lists/partial" "$work/cache"
        options+=(-o Dir::State::lists="$work/lists" -o Dir::Cache="$work/cache")
        private_apt "${options[@]}" update
    fi
    shift 2
    kernel=$(apt-cache "${options[@]}" depends "linux-image-$flavour" | awk '/Depends: linux-image-/ { print $2 }')
    [ -n "$kernel" ] || die "the package lists have no linux-image-$flavour"
    mkdir -p "$work"
    (cd "$work" && private_apt "${options[@]}" download "$kernel" busybox-static)
    dpkg-deb -x "$work"/busybox-static_*.deb "$work"
    if [ $# -gt 0 ]; then
        dpkg-deb --fsys-tarfile "$work/$kernel"_*.deb | tar -x -C "$work" --wildcards './boot/vmlinuz-*' "$@"
    else
        # The kernel comes early in the package, and the rest takes long to decompress.
        tar -x -C "$work" --occurrence "./boot/vmlinuz-${kernel#linux-image-}" \
            < <(dpkg-deb --fsys-tarfile "$work/$kernel"_*.deb 2>/dev/null)
    fi
    find "$work" -name '*.ko.xz' -exec xz -d {} +
    find "$work" -type f \( -name '*.ko' -o -path '*/bin/busybox' \) -exec mv -t "$folder" {} +
    mv "$work"/boot/vmlinuz-* "$folder/vmlinuz"
    rm -r "$work"
}

[ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's binary, and is x86-64"
once guest-amd64 install_guest amd64 amd64 '*/uio/uio.ko*' '*/uio/uio_cif.ko*' '*/uio/uio_pci_generic.ko*' \
    '*/vfio/*.ko*' '*/irqbypass.ko*'
