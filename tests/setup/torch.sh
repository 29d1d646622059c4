# shellcheck shell=bash
# PyTorch for the CPU, from conda-forge: PyPI's build does not import without 3 GB of CUDA libraries.
# Sets TORCH_PYTHON, unless it already names a Python that has torch and NumPy.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

install_torch() {
    have micromamba || die "install micromamba, or set TORCH_PYTHON to a Python with torch and NumPy"
    rm -rf "$TOOLS/torch"
    micromamba create -y -q --no-pyc -r "$TOOLS/mamba" -p "$TOOLS/torch" --override-channels -c conda-forge \
        python=3.12 'pytorch=2.13.*=cpu_generic*' numpy
}

if [ -z "${TORCH_PYTHON:-}" ]; then
    once torch install_torch
    TORCH_PYTHON=$TOOLS/torch/bin/python
fi
