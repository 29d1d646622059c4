# shellcheck shell=bash
# Puts Debian's Arm GCC on PATH, with newlib.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_arm_gcc() {
    local folder=$TOOLS/arm-gcc program
    install_debs "$folder" gcc-arm-none-eabi binutils-arm-none-eabi libnewlib-arm-none-eabi libnewlib-dev
    # The packages make these two links when they are installed.
    ln -sfn newlib "$folder/usr/lib/arm-none-eabi/lib"
    ln -sfn ../../include/newlib "$folder/usr/lib/arm-none-eabi/include"
    for program in gcc ar ranlib nm objcopy objdump size; do
        expose "$folder" arm-none-eabi-$program
    done
}

have arm-none-eabi-gcc || once arm-gcc install_arm_gcc
