# shellcheck shell=bash
# NVRTC, from NVIDIA's package on PyPI. NVRTC_LIBRARIES is then the folder to put on the library path.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

NVRTC_VERSION=13.0.88
export NVRTC_LIBRARIES=$TOOLS/nvrtc/nvidia/cu13/lib

install_nvrtc() {
    have python3 || die "there is no python3, whose pip fetches NVRTC"
    python3 -m pip install --no-deps --no-cache-dir --upgrade --only-binary :all: \
        --target "$TOOLS/nvrtc" "nvidia-cuda-nvrtc==$NVRTC_VERSION"
}

once "nvrtc-$NVRTC_VERSION" install_nvrtc
