//! Tells the barriers which kind of 32-bit Arm the target is, which no stable `cfg` says.

fn main() {
    let target = std::env::var("TARGET").unwrap_or_default();
    let cortex_m = ["thumbv6m", "thumbv7m", "thumbv7em", "thumbv8"];
    let has_dmb = ["armv7", "armv8", "armebv7", "thumbv6m", "thumbv7", "thumbv8"];
    for (name, prefixes) in [("cortex_m", &cortex_m[..]), ("has_dmb", &has_dmb)] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if prefixes.iter().any(|prefix| target.starts_with(prefix)) {
            println!("cargo::rustc-cfg={name}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
