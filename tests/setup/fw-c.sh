# shellcheck shell=bash
# Puts clang on PATH, which compiles C for every target of the firmware.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_clang() {
    local package
    once apt-lists private_apt update
    # The package `clang` only names the real one, such as clang-14.
    package=$(private_apt -s install clang | awk '/^Inst clang-[0-9]+ / { print $2 }')
    install_debs "$TOOLS/clang" "$package"
    ln -sf "$package" "$TOOLS/clang/usr/bin/clang"
    expose "$TOOLS/clang" clang
}

have clang || once clang install_clang
