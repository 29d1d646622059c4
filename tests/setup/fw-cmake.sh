# shellcheck shell=bash
# Puts CMake on PATH.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_cmake() {
    install_debs "$TOOLS/cmake" cmake
    expose "$TOOLS/cmake" cmake
}

have cmake || once cmake install_cmake
