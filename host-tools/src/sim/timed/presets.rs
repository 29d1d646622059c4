//! Fabrics that have a name. docs/fabrics.md says where each number comes from.

#[derive(Debug, PartialEq)]
pub(super) struct Preset {
    pub name: &'static str,
    /// The settings that a source gives.
    pub sourced: &'static str,
    /// The settings that none does.
    pub guessed: &'static str,
}

pub(super) const PRESETS: &[Preset] = &[
    Preset {
        name: "pcie4",
        sourced: "latency=1us,bandwidth=31.5GB/s,header=24,order=ordered",
        guessed: "packet=256,per-write=10ns,fence=2us,topology=switch,atomic=8",
    },
    Preset {
        name: "pcie5",
        sourced: "latency=1us,bandwidth=63GB/s,header=24,order=ordered",
        guessed: "packet=256,per-write=10ns,fence=2us,topology=switch,atomic=8",
    },
    Preset {
        name: "nvlink",
        sourced: "latency=600ns,bandwidth=450GB/s,fence=2.8us,topology=switch,atomic=128,order=fenced",
        guessed: "packet=256,header=16,per-write=2ns",
    },
    Preset {
        name: "rdma",
        sourced: "latency=2.7us,bandwidth=50GB/s,packet=4096,header=98",
        guessed: "per-write=100ns,fence=5.4us,topology=switch,atomic=8,order=fenced",
    },
    Preset {
        name: "ubep",
        sourced: "bandwidth=392GB/s,atomic=512,order=fenced",
        guessed: "latency=300ns,packet=512,header=32,per-write=2ns,fence=1.4us,topology=tiers:16,\
                  spine-latency=400ns,uplink=6272GB/s",
    },
];
