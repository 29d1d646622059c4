//! The kernels of `group.cu`. A rank loads all of them when it joins, because loading one later could
//! wait for a running kernel that waits for this rank.

#![allow(unsafe_code)]

use super::{Member, Options, Routing, Rows, plan::Plan};
use crate::cuda::{Cubin, Gpu, Kernel, nvrtc::source};
use crate::{Protocol, Result, gpu_group::Call};
use cudarc::driver::{DriverError, sys};
use dataflag_core::wire::gpu::*;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::{ptr, thread};

const SOURCE: &str = source!("kernels/group.cu");

/// The kernels that this process has compiled, by compute capability and name.
static COMPILED: Mutex<BTreeMap<(u32, String), Cubin>> = Mutex::new(BTreeMap::new());

/// `Launch` of `group.cu`, which describes the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Launch {
    pub call: Call,
    pub input: u64,
    pub output: u64,
    pub len: u64,
    pub share: u64,
    pub pitch: u64,
    pub routing: Routing,
    pub rows: Rows,
    pub weights: u64,
    pub member: Member,
}

/// An instance of one of the templates, less its ranks and scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Instance {
    Flagged { op: u8, two_hops: bool },
    Fenced { two_hops: bool },
    General,
    Experts { op: u8 },
}

impl Instance {
    fn of(plan: &Plan) -> Self {
        match *plan {
            Plan { op: op @ (OP_DISPATCH | OP_COMBINE), .. } => Self::Experts { op },
            Plan { fast: false, .. } => Self::General,
            Plan { fenced: true, two_hops, .. } => Self::Fenced { two_hops },
            // A barrier is any collective of no bytes.
            Plan { op: OP_BARRIER, .. } => Self::Flagged { op: OP_ALL_GATHER, two_hops: false },
            Plan { op, two_hops, .. } => Self::Flagged { op, two_hops },
        }
    }

    fn all(experts: bool) -> Vec<Self> {
        let direct = [OP_ALL_REDUCE, OP_ALL_GATHER, OP_REDUCE_SCATTER, OP_ALLTOALL, OP_BROADCAST];
        let mut all = vec![Self::General, Self::Flagged { op: OP_ALL_REDUCE, two_hops: true }];
        all.extend([false, true].map(|two_hops| Self::Fenced { two_hops }));
        all.extend(direct.map(|op| Self::Flagged { op, two_hops: false }));
        if experts {
            all.extend([OP_DISPATCH, OP_COMBINE].map(|op| Self::Experts { op }));
        }
        all
    }

    fn name(self, member: &Member, proof: Option<Protocol>) -> String {
        let group =
            format!("{}, {}", member.ranks, if member.local != 0 { "Device" } else { "System" });
        let proof = match proof {
            Some(Protocol::Checksum) => "Checksum",
            Some(Protocol::Sentinel) => "Sentinel",
            Some(Protocol::Signal) => "Signal",
            _ => "Ll",
        };
        match self {
            Self::Flagged { op, two_hops } => format!("flagged<{group}, {op}, {two_hops}>"),
            Self::Fenced { two_hops } => format!("fenced<{group}, {two_hops}>"),
            Self::General => format!("general<{group}>"),
            Self::Experts { op } => {
                let Member { local_experts, top_k, max_tokens, pieces, .. } = member;
                format!(
                    "experts<{group}, {proof}, {op}, {local_experts}, {top_k}, {max_tokens}, {pieces}>"
                )
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Kernels {
    loaded: BTreeMap<Instance, Kernel>,
    /// Whether a kernel may start while the one before it runs, and wait for its end on the GPU.
    overlaps: bool,
}

impl Kernels {
    /// Loads the kernels of `member`, on a GPU that `sharing` ranks use.
    pub(super) fn load(
        gpu: &Gpu,
        member: &Member,
        options: &Options,
        sharing: u32,
    ) -> Result<Self> {
        let capability = gpu.info().capability;
        let proof = options.experts.map(|experts| experts.proof());
        let instances = Instance::all(proof.is_some());
        let key = |instance: Instance| (capability, instance.name(member, proof));
        let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        let new: Vec<_> = instances
            .iter()
            .map(|&instance| key(instance))
            .filter(|key| !compiled.contains_key(key))
            .collect();
        let cubins: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = new
                .iter()
                .map(|(_, name)| scope.spawn(move || Cubin::compile(SOURCE, name, capability)))
                .collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect::<Result<_>>()
        })?;
        compiled.extend(new.into_iter().zip(cubins));
        let load = |instance| Ok((instance, gpu.load(&compiled[&key(instance)])?));
        let loaded = instances.into_iter().map(load).collect::<Result<_>>()?;
        // A kernel that has started early must not take the place of one that others wait for.
        let has_room = 2 * sharing * member.channels <= gpu.info().multiprocessors;
        Ok(Self { loaded, overlaps: capability >= 90 && has_room })
    }

    /// Launches the kernel of `plan`.
    ///
    /// # Safety
    ///
    /// The GPU's context is current, and `stream` and the buffers of `launch` are valid in it.
    pub(super) unsafe fn launch(
        &self,
        plan: &Plan,
        launch: &Launch,
        stream: sys::CUstream,
    ) -> Result<(), DriverError> {
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: plan.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: plan.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream,
            attrs: &mut overlap,
            numAttrs: self.overlaps.into(),
        };
        let function = self.loaded[&Instance::of(plan)].function();
        let mut parameters = [ptr::from_ref(launch).cast_mut().cast()];
        // SAFETY: the driver copies the parameter before it returns. The caller promises the rest.
        unsafe {
            sys::cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), ptr::null_mut())
                .result()
        }
    }
}
