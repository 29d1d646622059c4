//! What a firmware's ELF file says about its log.

use super::{defmt::Table, rtt::ControlBlock};
use crate::{Error, ErrorKind, Result};
use object::{Object, ObjectSection, ObjectSymbol};
use std::{fmt, fs, path::Path};

/// What a firmware's ELF file says about its log: where it lies, and the text that defmt leaves out.
pub struct Elf {
    pub(super) defmt: Option<Table>,
    pub(super) block: ControlBlock,
}

impl Elf {
    /// Reads the ELF file at `path`, which must be that of the firmware that runs.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not ELF, does not use RTT, or uses defmt without its data.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display();
        let wrong = |why: &dyn fmt::Display| Error::new(ErrorKind::Io, format!("{name} {why}"));
        let cannot_read = || Error::io(format!("cannot read {name}"));
        if !fs::metadata(&path).map_err(cannot_read())?.is_file() {
            return Err(wrong(&"is not a file"));
        }
        let bytes = fs::read(&path).map_err(cannot_read())?;
        let elf = object::File::parse(&*bytes).map_err(|_| wrong(&"is not an ELF file"))?;
        let defmt = Table::parse(&bytes, &elf)
            .map_err(|error| wrong(&format_args!("has unusable defmt data: {error}")))?;
        let uses_defmt =
            || elf.symbols().any(|it| it.name().is_ok_and(|it| it.starts_with("_defmt_")));
        if defmt.is_none() && uses_defmt() {
            return Err(wrong(&"has no defmt data: link it with -Tdefmt.x"));
        }
        let symbol = elf.symbol_by_name("_SEGGER_RTT");
        let symbol = symbol.ok_or_else(|| wrong(&"does not use RTT, or has been stripped"))?;

        let mut block = ControlBlock::new(symbol.address(), elf.is_64());
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        let initial =
            section.and_then(|it| it.data_range(block.address, block.fixed_size() as u64).ok()?);
        block.set_initial(initial.unwrap_or_default());
        Ok(Self { defmt, block })
    }
}

impl fmt::Debug for Elf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elf").field("block", &self.block).finish_non_exhaustive()
    }
}
