//! What a chip's description says: where its RAM ends, and how its memory is reached.

use crate::window::OpenOptions;
use crate::{Error, Result};
use probe_rs::Target;
use probe_rs::architecture::arm::{ApV2Address, FullyQualifiedApAddress, dp::DpAddress};
use probe_rs::config::{MemoryRegion, Registry, RegistryError};
use probe_rs_target::{ApAddress, CoreAccessOptions};
use std::{fs, io::Read, path::Path};

/// More than any chip's description takes.
const MAX_DESCRIPTION: u64 = 64 << 20;

/// The chip that is called `name` in the user's `description`, or else in probe-rs.
pub(super) fn find(name: &str, description: Option<&Path>) -> Result<Target> {
    let mut registry = Registry::from_builtin_families();
    if let Some(path) = description {
        // It stands alone, so that a chip of the same name in probe-rs cannot be taken for it.
        registry = Registry::new();
        let mut yaml = String::new();
        let read =
            fs::File::open(path).and_then(|it| it.take(MAX_DESCRIPTION).read_to_string(&mut yaml));
        read.map_err(Error::io(format!("cannot read {}", path.display())))?;
        registry.add_target_family_from_yaml(&yaml).map_err(|error| {
            let why = super::target::describe(&error);
            Error::usage(format!("{} is no chip description of probe-rs: {why}", path.display()))
        })?;
    }
    registry.get_target_by_name(name).map_err(|error| {
        Error::usage(match (error, description) {
            (RegistryError::ChipNotUnique(_, names), _) => format!("{name} could be any of {names}"),
            (_, Some(path)) => format!("{} describes no chip {name}", path.display()),
            (_, None) => format!(
                "probe-rs knows no chip {name}; name a core such as Cortex-M4, or give a chip description"
            ),
        })
    })
}

/// Where the RAM that `address` lies in ends, with the regions that adjoin it.
pub(super) fn end_of_ram(target: &Target, address: u64) -> Option<u64> {
    let end_of_region = |address: &u64| {
        let regions = target.memory_map.iter().filter_map(MemoryRegion::as_ram_region);
        regions.filter(|ram| ram.range.contains(address)).map(|ram| ram.range.end).max()
    };
    std::iter::successors(end_of_region(&address), end_of_region).last()
}

/// The place of the chip's first core in a JTAG chain.
pub(super) fn jtag_tap(target: &Target) -> usize {
    let tap = match &target.default_core().core_access_options {
        CoreAccessOptions::Arm(core) => core.jtag_tap,
        CoreAccessOptions::Riscv(core) => core.jtag_tap,
        CoreAccessOptions::Xtensa(core) => core.jtag_tap,
    };
    tap.unwrap_or(0)
}

/// The access port to the chip's memory, if that lies behind an Arm debug port.
///
/// A description names the port that debugs each core. Only on a Cortex-M is that also the core's
/// memory; on others it holds debug registers. So for those, the user must choose.
pub(super) fn memory_port(
    target: &Target,
    options: &OpenOptions,
) -> Result<Option<FullyQualifiedApAddress>> {
    let (core, chosen) = (target.default_core(), options.access_port);
    let (port, debug_port) = match &core.core_access_options {
        CoreAccessOptions::Arm(core) => {
            (Some(&core.ap), core.targetsel.map_or(DpAddress::Default, DpAddress::Multidrop))
        }
        CoreAccessOptions::Riscv(core) => (core.mem_ap.as_ref(), DpAddress::Default),
        CoreAccessOptions::Xtensa(_) => (None, DpAddress::Default),
    };
    Ok(match port {
        None if chosen.is_some() => {
            return Err(Error::usage("this chip has no access ports to choose from"));
        }
        None => None,
        Some(_) if chosen.is_none() && !core.core_type.is_cortex_m() => {
            return Err(Error::usage(format!(
                "the access port of {}'s first core leads to debug registers; choose the one to \
                 its memory (AHB or AXI) with --ap: `probe-rs info` lists them",
                target.name
            )));
        }
        Some(&ApAddress::V1(number)) => {
            let number = chosen.map_or(Ok(number), u8::try_from);
            let number =
                number.map_err(|_| Error::usage("this chip's access ports go up to 255"))?;
            Some(FullyQualifiedApAddress::v1_with_dp(debug_port, number))
        }
        Some(&ApAddress::V2(base)) => {
            let base = ApV2Address::new(chosen.unwrap_or(base));
            Some(FullyQualifiedApAddress::v2_with_dp(debug_port, base))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cortex_m_has_a_default_access_port() {
        let registry = Registry::from_builtin_families();
        let chosen = OpenOptions { access_port: Some(0), ..OpenOptions::new() };
        let mut refused = Vec::new();
        for chip in registry.families().iter().flat_map(|family| &family.variants) {
            if chip.cores[0].core_type.is_cortex_m() {
                continue;
            }
            let target = registry.get_target_by_name(&chip.name).unwrap();
            match memory_port(&target, &OpenOptions::new()) {
                Ok(port) => assert!(port.is_none(), "{}", chip.name),
                Err(_) => {
                    assert!(memory_port(&target, &chosen).unwrap().is_some());
                    refused.push(chip.name.as_str());
                }
            }
        }
        assert!(refused.contains(&"RP235x_riscv") && refused.len() > 5, "{refused:?}");
        assert!(
            memory_port(&find("RP235x", None).unwrap(), &OpenOptions::new()).unwrap().is_some()
        );
    }
}
