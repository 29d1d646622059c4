//! The kernels compile to machine code.

use crate::instance::{Instance, SOURCE};
use dataflag::{Protocol, cuda::Cubin};

/// The oldest GPU that NVRTC 13 compiles for, and the one that was measured.
const CAPABILITIES: [u32; 2] = [75, 90];

fn compiles(source: &str, name: &str, capability: u32) {
    let cubin = Cubin::compile(source, name, capability).unwrap_or_else(|error| panic!("{error}"));
    assert!(cubin.image().starts_with(b"\x7FELF"), "{name}");
}

#[test]
fn every_protocol_compiles_in_every_kernel() {
    let protocols = Protocol::ALL.iter().filter(|&&protocol| protocol != Protocol::ChecksumMarkers);
    std::thread::scope(|scope| {
        for (index, &protocol) in protocols.enumerate() {
            let check = index % 2 == 0;
            let mut instances = vec![
                Instance::echo(protocol, 1000),
                Instance::stream(protocol),
                Instance::bounce(protocol, 512, check),
            ];
            if !matches!(protocol, Protocol::Sentinel | Protocol::Auto) {
                instances.push(Instance::all_to_all(protocol, 32, 512, 1040, check));
            }
            scope.spawn(move || {
                for (instance, capability) in
                    instances.iter().zip(CAPABILITIES.iter().cycle().skip(index))
                {
                    compiles(SOURCE, &instance.name, *capability);
                }
            });
        }
    });
}

#[test]
fn the_other_kernels_compile() {
    let qualify = include_str!("../../targets/cuda/kernels/qualify.cu");
    for capability in CAPABILITIES {
        compiles(SOURCE, &Instance::copy_once().name, capability);
        compiles(qualify, "probe<System>", capability);
        compiles(qualify, "probe<Device>", capability);
    }
}

#[test]
fn the_kernels_of_a_gpu_group_compile() {
    let group = include_str!("../../targets/cuda/kernels/group.cu");
    let kernels = [
        "flagged<8, Device, 2, true>",
        "flagged<1, System, 5, false>",
        "fenced<16, System, true>",
        "general<3, System>",
        "experts<8, Device, Sentinel, 7, 32, 8, 128, 4>",
        "experts<2, System, Checksum, 8, 1, 1, 1, 28>",
    ];
    for (name, capability) in kernels.iter().zip(CAPABILITIES.iter().cycle()) {
        compiles(group, name, *capability);
    }
    compiles(include_str!("../../targets/cuda/kernels/soak.cu"), "fill_or_check", 75);
    compiles(include_str!("own.cu"), "layer<3>", 90);
}

#[test]
fn a_gpu_that_the_compiler_does_not_know_is_named() {
    for (capability, advice) in [(70, "sm_70: put an older one"), (990, "sm_990: put a newer one")]
    {
        let error = Cubin::compile("", "k", capability).unwrap_err().to_string();
        assert!(error.starts_with("NVRTC 13.") && error.contains(advice), "{error}");
    }
}

/// The code in `text` from its first `#include` up to `end`, without the `margin` of a comment.
fn listing(text: &str, margin: &str, end: &str) -> String {
    let code = text[text.find("#include").unwrap()..].split_once(end).unwrap().0;
    code.replace(&format!("\n{margin}"), "\n")
}

#[test]
fn the_examples_compile_beside_a_users_own_names() {
    let own = "typedef int u32; typedef unsigned long u64; struct Block { u32 a; u64 b; }; __device__ Block block;";
    let scoring = listing(include_str!("../../examples/gpu_scoring.rs"), "", "\"#");
    let examples = [
        (listing(include_str!("../../targets/cuda/dataflag.cuh"), "//", "// Every"), "echo"),
        (listing(include_str!("../../host-tools/src/cuda/mod.rs"), "//!", "\"#"), "echo"),
        (listing(include_str!("../../docs/gpu.md"), "", "```"), "echo"),
        (scoring.clone(), "serve"),
        (scoring, "once"),
    ];
    for (example, name) in examples {
        for capability in CAPABILITIES {
            compiles(&format!("{example}\n{own}"), name, capability);
        }
    }
}

#[test]
fn a_mistake_gets_the_compilers_words() {
    for (mistake, words) in [
        ("Sender<Flagged<48, 8>> tx(port)", "a block is a power of two"),
        ("Sender<Auto>(port).send_immediate(nullptr, 0, 7, seconds(1))", "only Signal carries"),
    ] {
        let head = "#include \"dataflag.cuh\"\nusing namespace dataflag;";
        let source = format!("{head} __global__ void k(Port port) {{ {mistake}; }}");
        let error = Cubin::compile(&source, "k", 90).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
