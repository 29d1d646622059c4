# shellcheck shell=bash
# Defines `rust_targets TARGET...`, after which cargo builds for each TARGET.
#
# Targets that the toolchain lacks go into a private copy of it, which then comes first on PATH.
# They come from rustup where it can download them. Otherwise, or with DATAFLAG_NO_RUSTUP=1, they are
# built from the sources of the standard library.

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

# Puts the sources of the standard library, from conda-forge, where cargo looks for them.
fetch_sources() {
    have micromamba || die "rustup cannot add the target, and there is no micromamba to get rust-src with"
    MAMBA_REGISTER_ENVS=false micromamba create -q -y -r "$TOOLS/conda" -p "$RUST_HOME/sources" \
        -c conda-forge --no-deps "rust-src=$RUST_VERSION"
    cp -a "$RUST_HOME/sources/lib/rustlib/src" "$RUST_COPY/lib/rustlib/"
}

# build_target TARGET
build_target() {
    local libraries=$RUST_COPY/lib/rustlib/$1/lib crates=(-Z "build-std=std,panic_unwind,test")
    [[ $1 != *-none* ]] || crates=(-Z build-std=core -Z build-std-features=compiler-builtins-mem)
    [ -d "$RUST_COPY/lib/rustlib/src" ] || fetch_sources
    mkdir -p "$RUST_HOME/empty/src" "$libraries"
    cd "$RUST_HOME/empty" || return
    echo '#![no_std]' >src/lib.rs
    printf '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n' >Cargo.toml
    RUSTC_BOOTSTRAP=1 RUSTC=$RUST_COPY/bin/rustc RUSTFLAGS=-Cembed-bitcode=yes \
        LD_LIBRARY_PATH=$RUST_LIBRARIES "$RUST_COPY/bin/cargo" build --release --target "$1" \
        --target-dir target "${crates[@]}"
    rm "target/$1"/release/deps/libempty-*
    cp "target/$1"/release/deps/*.{rlib,rmeta} "$libraries/"
}

# add_target TARGET
add_target() {
    exec 8>"$RUST_HOME/lock"
    flock 8
    if [ -n "${DATAFLAG_NO_RUSTUP:-}" ] ||
        ! RUSTUP_HOME=$RUST_HOME timeout 120 rustup target add --toolchain "$RUST_NAME" "$1"; then
        build_target "$1"
    fi
}

rust_targets() {
    local target missing=
    for target; do
        [ -d "$(rustc --print sysroot)/lib/rustlib/$target/lib" ] || missing=yes
    done
    [ -n "$missing" ] || return 0
    once "rust-$RUST_VERSION" copy_toolchain
    for target; do
        # The copy has what the machine had. A folder with a lock may be from a set-up that failed.
        if [ ! -d "$RUST_COPY/lib/rustlib/$target/lib" ] || [ -e "$TOOLS/done/$target-$RUST_VERSION.lock" ]; then
            once "$target-$RUST_VERSION" add_target "$target"
        fi
    done
    export PATH="$RUST_COPY/bin:$PATH" LD_LIBRARY_PATH=$RUST_LIBRARIES
}
