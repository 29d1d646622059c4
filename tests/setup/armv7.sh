# shellcheck shell=bash
# Lets cargo build for armv7-unknown-linux-gnueabihf, whose C library is then in $DATAFLAG_ARMV7_LIBRARIES,
# and unpacks what a guest of that kind boots from into $DATAFLAG_ARMV7_GUEST.

# shellcheck source=tests/setup/guest.sh
. "$(dirname "${BASH_SOURCE[0]}")/guest.sh"
# shellcheck source=tests/setup/rust.sh
. "$(dirname "${BASH_SOURCE[0]}")/rust.sh"

install_armv7() {
    install_debs "$TOOLS/armv7" gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
    expose "$TOOLS/armv7" arm-linux-gnueabihf-gcc --sysroot="$TOOLS/armv7"
}

rust_targets armv7-unknown-linux-gnueabihf
have arm-linux-gnueabihf-gcc || once armv7 install_armv7
once guest-armhf install_guest armhf armmp

export DATAFLAG_ARMV7_GUEST=$TOOLS/guest-armhf DATAFLAG_ARMV7_LIBRARIES=/usr/arm-linux-gnueabihf/lib
[ ! -d "$TOOLS/armv7$DATAFLAG_ARMV7_LIBRARIES" ] || DATAFLAG_ARMV7_LIBRARIES=$TOOLS/armv7$DATAFLAG_ARMV7_LIBRARIES
export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_LINKER=arm-linux-gnueabihf-gcc

# build_armv7: builds the command, and names it in $DATAFLAG_ARMV7_BINARY.
build_armv7() {
    local target=armv7-unknown-linux-gnueabihf
    CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_INCREMENTAL=0 cargo build --locked -p dataflag --bin dataflag \
        --no-default-features --features cli --target $target --target-dir "$ROOT/target/armv7" >&2
    export DATAFLAG_ARMV7_BINARY=$ROOT/target/armv7/$target/debug/dataflag
}
