//! Links the Open MPI that `MPI_PREFIX` names.

fn main() {
    println!("cargo::rerun-if-env-changed=MPI_PREFIX");
    if let Ok(prefix) = std::env::var("MPI_PREFIX") {
        println!("cargo::rustc-link-search={prefix}/lib");
        println!("cargo::rustc-link-arg=-Wl,-rpath,{prefix}/lib");
    }
}
