# shellcheck shell=bash
# Puts QEMU on PATH: the machine's own if it is complete, else Debian's, unpacked privately.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_qemu() {
    local folder=$TOOLS/qemu arch
    install_debs "$folder" qemu-system-arm qemu-system-misc qemu-system-x86 qemu-user
    for arch in arm riscv32 riscv64 x86_64; do
        expose "$folder" "qemu-system-$arch" -L "$folder/usr/share/qemu" -L "$folder/usr/share/seabios"
    done
    expose "$folder" qemu-aarch64
}

have qemu-system-{arm,riscv32,riscv64,x86_64} qemu-aarch64 || once qemu install_qemu
