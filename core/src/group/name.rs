//! Enums whose values have names on the command line and numbers on the wire.

use core::fmt;

/// Defines such an enum. A value's number is its position.
macro_rules! named {
    (
        $(#[$attribute:meta])*
        $enum:ident { $($(#[$doc:meta])* $value:ident = $name:literal $(| $alias:literal)*,)+ }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$doc])* $value,)+
        }

        impl $enum {
            /// Every value.
            pub const ALL: &'static [Self] = &[$(Self::$value),+];

            /// Its name on the command line and in reports.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$value => $name,)+
                }
            }
        }

        impl core::fmt::Display for $enum {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }

        impl core::str::FromStr for $enum {
            type Err = super::UnknownName;

            /// Takes a name or an alias in any case, with or without `-` and `_`.
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if super::name::is_among(text, &[$name $(, $alias)*]) {
                    return Ok(Self::$value);
                })+
                Err(super::UnknownName(&[$($name),+]))
            }
        }
    };
}

pub(super) fn is_among(text: &str, names: &[&str]) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    names.iter().any(|name| letters(name).eq(letters(text)))
}

/// A name that is no value's. It displays those there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct UnknownName(pub(super) &'static [&'static str]);

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut before = "choose from ";
        self.0
            .iter()
            .try_for_each(|name| write!(f, "{}{name}", core::mem::replace(&mut before, ", ")))
    }
}

impl core::error::Error for UnknownName {}
