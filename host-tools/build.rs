//! Finds the CUDA sources that the library embeds.

fn main() {
    // `cargo package` follows the link. A checkout without links has a plain file in its place.
    let link = "src/cuda/device";
    let sources = if std::path::Path::new(link).is_dir() { link } else { "../targets/cuda" };
    println!("cargo::rustc-env=DATAFLAG_CUDA_SOURCES={sources}");
    println!("cargo::rerun-if-changed=build.rs");
}
