# shellcheck shell=bash
# What testing the Python package needs: a Python with torch, and maturin, pytest, ruff and mypy.

# shellcheck source=tests/setup/torch.sh
. "$(dirname "${BASH_SOURCE[0]}")/torch.sh"

PACKAGE=$ROOT/host-tools/python
# The package then shares compiled dependencies with the main workspace.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}

install_python_tools() {
    "$TORCH_PYTHON" -m venv --clear --system-site-packages --without-pip "$TOOLS/python"
    "$TOOLS/python/bin/python" -m pip install --no-compile maturin==1.17.0 mypy==2.5.0 pytest==9.2.0 ruff==0.17.8
}
once python install_python_tools

# install_wheel MATURIN_ARGUMENT...: builds the wheel, and installs it in a fresh environment outside
# the checkout, which also sees torch and the tools. `python` is then that environment's, and $WORK
# is a folder that goes when the script ends.
install_wheel() {
    WORK=$(mktemp -d)
    trap 'rm -rf "$WORK"' EXIT
    "$TORCH_PYTHON" -m venv --system-site-packages --without-pip "$WORK/environment"
    # One interpreter in every run, since PyO3 is compiled again for another.
    "$TOOLS/python/bin/maturin" build -m "$PACKAGE/Cargo.toml" -i "$TORCH_PYTHON" -o "$WORK/wheels" "$@"
    export PATH=$WORK/environment/bin:$PATH
    python -m pip install -q --no-index "$WORK"/wheels/dataflag-*-abi3-*.whl
    local print_site='import site; print(site.getsitepackages()[0])'
    "$TOOLS/python/bin/python" -c "$print_site" >"$(python -c "$print_site")/tools.pth"
}
