# shellcheck shell=bash
# Makes `cargo test --target aarch64-unknown-linux-gnu` link with GCC and run under qemu-user.

# shellcheck source=tests/setup/qemu.sh
. "$(dirname "${BASH_SOURCE[0]}")/qemu.sh"
# shellcheck source=tests/setup/rust.sh
. "$(dirname "${BASH_SOURCE[0]}")/rust.sh"

install_aarch64() {
    install_debs "$TOOLS/aarch64" gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    expose "$TOOLS/aarch64" aarch64-linux-gnu-gcc --sysroot="$TOOLS/aarch64"
}

rust_targets aarch64-unknown-linux-gnu
have aarch64-linux-gnu-gcc || once aarch64 install_aarch64
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
[ ! -d "$TOOLS/aarch64$QEMU_LD_PREFIX/lib" ] || QEMU_LD_PREFIX=$TOOLS/aarch64$QEMU_LD_PREFIX
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
