//! A resident kernel scores small requests against weights that stay on the GPU.
//!
//! Each reply is checked against the CPU, and the link is timed beside one launch for each request.
//!
//!     cargo run --release --example gpu_scoring

#![allow(unsafe_code)]

use dataflag::cuda::{Gpu, Port, Setup};
use dataflag::window::Window;
use dataflag::{Error, ErrorKind, Layout, Protocol, Result};
use std::process::ExitCode;
use std::time::{Duration, Instant};

const FEATURES: usize = 96;
const CLASSES: usize = 32;
const REQUESTS: usize = 20_000;

const SOURCE: &str = r#"
#include "dataflag.cuh"
namespace df = dataflag;

constexpr int FEATURES = 96, CLASSES = 32;

struct Arguments {
    df::Port port;
    const float* weights;
    // Pinned memory, for one launch for each request.
    const float* request;
    float* reply;
};

// Each lane of the warp scores one class, and keeps that class's weights in registers.
struct Model {
    float weights[FEATURES];

    __device__ explicit Model(const float* all) {
        for (int i = 0; i < FEATURES; i++) weights[i] = all[i * CLASSES + threadIdx.x];
    }

    __device__ float score(const float* features) const {
        float sums[4] = {};
        for (int i = 0; i < FEATURES; i++) sums[i % 4] += weights[i] * features[i];
        return sums[0] + sums[1] + sums[2] + sums[3];
    }
};

__global__ void serve(Arguments arguments) {
    __shared__ __align__(16) float features[FEATURES], scores[CLASSES];
    const Model model(arguments.weights);
    df::Sender<df::Auto, df::Plan<df::System, df::Warp, 1>> tx(arguments.port);
    df::Receiver<df::Auto, df::Plan<df::System, df::Warp, 2>> rx(arguments.port);
    unsigned len;
    while (rx.recv_held(features, sizeof features, len, df::seconds(10)) == df::Status::Ok) {
        scores[threadIdx.x] = model.score(features);
        if (tx.send(scores, sizeof scores, df::seconds(10)) != df::Status::Ok) break;
        rx.release();
    }
    tx.close();
}

__global__ void once(Arguments arguments) {
    __shared__ float4 features[FEATURES / 4];
    if (threadIdx.x < FEATURES / 4) {
        features[threadIdx.x] = reinterpret_cast<const float4*>(arguments.request)[threadIdx.x];
    }
    const Model model(arguments.weights);
    __syncwarp();
    arguments.reply[threadIdx.x] = model.score(&features[0].x);
}
"#;

#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    port: Port,
    weights: u64,
    request: u64,
    reply: u64,
}

/// `count` numbers from -1 to 1 that follow no pattern.
fn numbers(seed: usize, count: usize) -> Vec<f32> {
    let number = |index| {
        let mixed = ((seed * count + index + 1) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((mixed ^ mixed >> 32).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 40) as f32 / 8_388_608.0 - 1.0
    };
    (0..count).map(number).collect()
}

fn bytes(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// Has `score` answer each request, checks the answers, and returns the median time in µs.
fn median_us(
    weights: &[f32],
    mut score: impl FnMut(&[u8], &mut [u8]) -> Result<()>,
) -> Result<f64> {
    let mut times = Vec::with_capacity(REQUESTS);
    for number in 0..REQUESTS {
        let features = numbers(number, FEATURES);
        let request = bytes(&features);
        let mut reply = [0xFF; 4 * CLASSES];
        let start = Instant::now();
        score(&request, &mut reply)?;
        times.push(start.elapsed());
        for (class, score) in reply.as_chunks().0.iter().enumerate() {
            let column = weights[class..].iter().step_by(CLASSES);
            let expected: f32 = column.zip(&features).map(|(weight, x)| weight * x).sum();
            let score = f32::from_le_bytes(*score);
            if score.is_nan() || (score - expected).abs() > 1e-4 {
                let message = format!("request {number} scored {score}, not {expected}");
                return Err(Error::new(ErrorKind::WrongData, message));
            }
        }
    }
    times.sort();
    Ok(times[REQUESTS / 2].as_secs_f64() * 1e6)
}

fn run() -> Result<()> {
    let gpu = Gpu::open(0)?;
    let serve = gpu.compile(SOURCE, "serve")?;
    let once = gpu.compile(SOURCE, "once")?;
    let weights = numbers(REQUESTS, FEATURES * CLASSES);
    let model = gpu.upload(&bytes(&weights))?;
    let mailbox = gpu.pinned(1024)?;

    let mut setup = Setup::new(Layout::new(Protocol::Auto, 64, 4 * FEATURES));
    setup.timeout = Some(Duration::from_secs(10));
    let (mut tx, mut rx, mut end) = gpu.connect(&setup)?;
    let (request, reply) = (mailbox.address(), mailbox.address() + 512);
    let arguments = Arguments { port: end.port(), weights: model.address(), request, reply };

    // SAFETY: the kernel takes these arguments, and `end` is dropped before the memory they name.
    unsafe { end.launch(&serve, 32, &arguments)? };
    let resident = median_us(&weights, |request, reply| {
        tx.send(request)?;
        rx.recv(reply).map(drop)
    })?;
    tx.close()?;
    end.wait()?;

    let mut stream = gpu.stream()?;
    let launched = median_us(&weights, |request, reply| {
        mailbox.write(0, request)?;
        // SAFETY: likewise, for `stream`.
        unsafe { stream.launch(&once, 1, 32, &arguments)? };
        stream.wait()?;
        Ok(mailbox.read(512, reply)?)
    })?;

    println!(
        "{REQUESTS} requests of {FEATURES} features on {}; all agree with the CPU",
        gpu.info().name
    );
    println!("resident kernel  {resident:6.2} µs (median)");
    println!("one launch each  {launched:6.2} µs, {:.1} times as long", launched / resident);
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("gpu_scoring: {error}");
            ExitCode::from(error.kind().exit_code())
        },
        |()| ExitCode::SUCCESS,
    )
}
