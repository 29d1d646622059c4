//! The kernels compile to machine code.

use dataflag::cuda::bench::{Instance, SOURCE};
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
    let example = include_str!("../../examples/gpu_scoring.rs");
    let example = example.split_once("r#\"").unwrap().1.split_once("\"#").unwrap().0;
    let qualify = include_str!("../../targets/cuda/kernels/qualify.cu");
    for capability in CAPABILITIES {
        compiles(SOURCE, &Instance::copy_once().name, capability);
        compiles(qualify, "probe<System>", capability);
        compiles(qualify, "probe<Device>", capability);
        compiles(example, "serve", capability);
        compiles(example, "once", capability);
    }
}

#[test]
fn the_headers_own_example_compiles() {
    let lines = include_str!("../../targets/cuda/dataflag.cuh").lines();
    let lines = lines
        .skip_while(|line| !line.contains("#include"))
        .take_while(|line| !line.starts_with("// Every"));
    compiles(&lines.map(|line| &line[2..]).collect::<Vec<_>>().join("\n"), "echo", 90);
}

#[test]
fn a_mistake_gets_the_compilers_words() {
    let source = "#include \"dataflag.cuh\"\n__global__ void k(dataflag::Port p) { dataflag::Sender<dataflag::Flagged<48, 8>> tx(p); }";
    let error = Cubin::compile(source, "k", 90).unwrap_err().to_string();
    assert!(error.contains("a block is a power of two"), "{error}");
}
