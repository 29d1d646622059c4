//! Screening a defmt message before it is decoded.
//!
//! The decoder trusts its input: it allocates for a slice's length before it reads the slice, and
//! recurses without a limit. Either can abort the process. This walks a message without keeping it.

use defmt_parser::{DisplayHint, Fragment, Parameter, ParserMode, TimePrecision, Type};
use object::{Object, ObjectSection, ObjectSymbol};
use std::collections::HashMap;

const MAX_DEPTH: usize = 32;
/// The most values in a message. Its length is no bound, since a value may take no bytes.
const MAX_VALUES: usize = 1 << 16;
/// The first second of the year 10000, from which on a date cannot be displayed.
const END_OF_TIME: u128 = 253_402_300_800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// The bytes end before the message does.
    Short,
    Damaged,
}

/// A firmware's format strings.
#[derive(Default)]
pub(super) struct Formats {
    by_index: HashMap<u64, String>,
    timestamp: String,
}

impl Formats {
    /// Each is a symbol in the section `.defmt`, whose name is JSON and whose address is its index.
    pub(super) fn new(elf: &object::File<'_>) -> Self {
        let section = elf.section_by_name(".defmt").map(|section| section.index());
        let mut formats = Self::default();
        for symbol in elf.symbols().filter(|symbol| symbol.section_index() == section) {
            let name: serde_json::Value =
                symbol.name().unwrap_or_default().parse().unwrap_or_default();
            let Some(format) = name["data"].as_str() else { continue };
            if name["tag"] == "defmt_timestamp" {
                formats.timestamp = format.into();
            } else {
                formats.by_index.insert(symbol.address(), format.into());
            }
        }
        formats
    }

    /// Checks that `bytes` start with a whole message of a sensible size.
    pub(super) fn screen(&self, bytes: &[u8]) -> Result<(), Flaw> {
        let mut walk = Walk { formats: self, bytes, values: 0 };
        let format = walk.format()?;
        walk.arguments(&self.timestamp, Context::default())?;
        walk.arguments(format, Context::default())
    }
}

/// What a value inherits from those that it lies in.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: usize,
    /// Under a hint for a date: the first number that is too large.
    limit: Option<u128>,
}

struct Walk<'a> {
    formats: &'a Formats,
    bytes: &'a [u8],
    values: usize,
}

impl<'a> Walk<'a> {
    fn skip(&mut self, len: usize) -> Result<&'a [u8], Flaw> {
        self.bytes.split_off(..len).ok_or(Flaw::Short)
    }

    fn number(&mut self, size: usize) -> Result<u128, Flaw> {
        Ok(self.skip(size)?.iter().rfold(0, |number, &byte| number << 8 | u128::from(byte)))
    }

    fn format(&mut self) -> Result<&'a str, Flaw> {
        let index = self.number(2)? as u64;
        self.formats.by_index.get(&index).map(String::as_str).ok_or(Flaw::Damaged)
    }

    /// A value whose type has `format`. An enum has one for each variant, between bars.
    fn value(&mut self, format: &str, context: Context) -> Result<(), Flaw> {
        let variant = match format.matches('|').count() {
            0 => 0,
            1..=0xFF => self.number(1)?,
            0x100..=0xFFFF => self.number(2)?,
            _ => self.number(4)?,
        };
        self.arguments(format.split('|').nth(variant as usize).ok_or(Flaw::Damaged)?, context)
    }

    fn arguments(&mut self, format: &str, context: Context) -> Result<(), Flaw> {
        self.values += 1;
        if self.values > MAX_VALUES || context.depth > MAX_DEPTH {
            return Err(Flaw::Damaged);
        }
        let fragments = defmt_parser::parse(format, ParserMode::ForwardsCompatible);
        let mut uses = Vec::new();
        for fragment in fragments.map_err(|_| Flaw::Damaged)? {
            if let Fragment::Parameter(parameter) = fragment {
                uses.push(parameter);
            }
        }
        // An argument is sent once, however often it is displayed.
        uses.sort_by_key(|parameter| parameter.index);
        for uses in uses.chunk_by(|a, b| a.index == b.index) {
            let limit = uses.iter().filter_map(date_limit).min().or(context.limit);
            self.argument(uses, Context { depth: context.depth + 1, limit })?;
        }
        Ok(())
    }

    fn argument(&mut self, uses: &[Parameter], context: Context) -> Result<(), Flaw> {
        let len = match uses[0].ty {
            Type::Bool | Type::I8 | Type::U8 => 1,
            Type::I16 | Type::U16 | Type::IStr => 2,
            Type::I32 | Type::U32 | Type::Isize | Type::Usize | Type::F32 | Type::Char => 4,
            Type::I64 | Type::F64 => 8,
            Type::I128 => 16,
            Type::U64 => return self.unsigned(8, context),
            Type::U128 => return self.unsigned(16, context),
            Type::BitField(_) => {
                let (start, end) =
                    defmt_parser::get_max_bitfield_range(uses.iter()).ok_or(Flaw::Damaged)?;
                usize::from(end.div_ceil(8) - start / 8).next_power_of_two()
            }
            Type::U8Array(len) => len,
            Type::Str | Type::U8Slice => self.number(4)? as usize,
            Type::Debug | Type::Display => {
                self.bytes.iter().position(|&byte| byte == 0xFF).ok_or(Flaw::Short)? + 1
            }
            Type::Format => return self.values(1, context),
            Type::FormatArray(count) => return self.values(count, context),
            Type::FormatSlice => {
                return self.number(4).and_then(|count| self.values(count as usize, context));
            }
            Type::FormatSequence => {
                while !self.bytes.starts_with(&[0, 0]) {
                    let format = self.format()?;
                    self.arguments(format, context)?;
                }
                2
            }
        };
        self.skip(len).map(drop)
    }

    fn unsigned(&mut self, size: usize, context: Context) -> Result<(), Flaw> {
        let number = self.number(size)?;
        if context.limit.is_some_and(|limit| number >= limit) { Err(Flaw::Damaged) } else { Ok(()) }
    }

    /// The format of a type, and `count` values of it.
    fn values(&mut self, count: usize, context: Context) -> Result<(), Flaw> {
        if count > MAX_VALUES {
            return Err(Flaw::Damaged);
        }
        let format = self.format()?;
        (0..count).try_for_each(|_| self.value(format, context))
    }
}

fn date_limit(parameter: &Parameter) -> Option<u128> {
    match &parameter.hint {
        Some(DisplayHint::ISO8601(TimePrecision::Seconds)) => Some(END_OF_TIME),
        Some(DisplayHint::ISO8601(TimePrecision::Millis)) => Some(END_OF_TIME * 1000),
        _ => None,
    }
}
