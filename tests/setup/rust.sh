# shellcheck shell=bash
# Defines `rust_targets TARGET...`, after which cargo builds for each TARGET.
#
# Targets that the toolchain lacks go into a private copy of it, which then comes first on PATH.
# They come from rustup where it can download them. Otherwise, or with DATAFLAG_NO_RUSTUP=1, they
# come from conda-forge: `core` is built from its sources, and `std` is taken as it is.

# shellcheck source=tests/setup/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

RUST_VERSION=$(rustc -V | cut -d ' ' -f 2)
RUST_HOME=$TOOLS/rust-$RUST_VERSION
RUST_NAME=stable-$(rustc -vV | sed -n 's/^host: //p')
RUST_COPY=$RUST_HOME/toolchains/$RUST_NAME
# rustc looks for targets beside the libraries that it loaded, and `cargo test` names the machine's.
RUST_LIBRARIES=$RUST_COPY/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

copy_toolchain() {
    local from file
    from=$(rustc --print sysroot)
    rm -rf "$RUST_COPY"
    mkdir -p "$RUST_COPY"
    for file in bin lib libexec; do
        [ -e "$from/$file" ] || continue
        cp -al "$from/$file" "$RUST_COPY/" 2>/dev/null || cp -a "$from/$file" "$RUST_COPY/"
    done
    # rustup rewrites its records, so they must not be links to the machine's.
    for file in "$from"/lib/rustlib/*; do
        [ ! -f "$file" ] || cp --remove-destination "$file" "$RUST_COPY/lib/rustlib/"
    done
}

# conda_package NAME: prints the folder that holds conda-forge's NAME for this version of Rust.
conda_package() {
    have micromamba || die "rustup cannot add the target, and there is no micromamba to get $1 with"
    [ -d "$RUST_HOME/$1/lib" ] || micromamba create -q -y -r "$TOOLS/conda" -p "$RUST_HOME/$1" \
        -c conda-forge --no-deps "$1=$RUST_VERSION" >&2
    echo "$RUST_HOME/$1"
}

# build_core TARGET
build_core() {
    local libraries=$RUST_COPY/lib/rustlib sources
    sources=$(conda_package rust-src)
    [ -d "$libraries/src" ] || cp -a "$sources/lib/rustlib/src" "$libraries/"
    mkdir -p "$RUST_HOME/empty/src" "$libraries/$1/lib"
    cd "$RUST_HOME/empty" || return
    echo '#![no_std]' >src/lib.rs
    printf '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n' >Cargo.toml
    RUSTC_BOOTSTRAP=1 RUSTC=$RUST_COPY/bin/rustc RUSTFLAGS=-Cembed-bitcode=yes \
        LD_LIBRARY_PATH=$RUST_LIBRARIES "$RUST_COPY/bin/cargo" build --release --target "$1" --target-dir target \
        -Zbuild-std=core -Zbuild-std-features=compiler-builtins-mem
    cp "target/$1"/release/deps/lib{core,compiler_builtins}-*.rlib "$libraries/$1/lib/"
}

# add_target TARGET
add_target() {
    local package
    exec 8>"$RUST_HOME/lock"
    flock 8
    if [ -z "${DATAFLAG_NO_RUSTUP:-}" ] &&
        RUSTUP_HOME=$RUST_HOME timeout 120 rustup target add --toolchain "$RUST_NAME" "$1"; then
        return
    fi
    case $1 in
    *-none*) build_core "$1" ;;
    *)
        package=$(conda_package "rust-std-$1")
        cp -a "$package/lib/rustlib/$1" "$RUST_COPY/lib/rustlib/"
        ;;
    esac
}

rust_targets() {
    local target missing=
    for target; do
        [ -d "$(rustc --print sysroot)/lib/rustlib/$target/lib" ] || missing=yes
    done
    [ -n "$missing" ] || return 0
    once "rust-$RUST_VERSION" copy_toolchain
    for target; do
        [ -d "$RUST_COPY/lib/rustlib/$target/lib" ] && [ ! -e "$TOOLS/done/$target-$RUST_VERSION.lock" ] ||
            once "$target-$RUST_VERSION" add_target "$target"
    done
    export PATH="$RUST_COPY/bin:$PATH" LD_LIBRARY_PATH=$RUST_LIBRARIES
}
