//! The parts of an effect key: ids and counters.

use core::fmt;
use core::num::{NonZeroU32, NonZeroU64};
use core::str::FromStr;

/// Text that is not an id.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ParseIdError {
    /// The text is not 32 bytes long.
    #[error("an id is 32 hex digits, but this is {len} bytes long")]
    Length {
        /// The length of the text.
        len: usize,
    },
    /// A byte is not a hex digit.
    #[error("an id is 32 hex digits, but byte {index} is not a hex digit")]
    Digit {
        /// Where the byte is, counting from 0.
        index: usize,
    },
    /// Every digit is zero.
    #[error("an id cannot be zero")]
    Zero,
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $domain:literal) => {
        $(#[$doc])*
        ///
        /// It is 128 bits, never zero, and 32 hex digits as text.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name([u8; 16]);

        impl $name {
            /// The id with this value, or `None` for zero.
            pub const fn new(value: u128) -> Option<Self> {
                if value == 0 { None } else { Some(Self(value.to_be_bytes())) }
            }

            /// Derives the id from a name, identically in every process and every release.
            pub fn from_name(name: &str) -> Self {
                Self(derive($domain, name))
            }

            /// The id as a number.
            pub const fn get(self) -> u128 {
                u128::from_be_bytes(self.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:032x}", self.get())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(FromText(Self::from_str))
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                Self::new(parse(text)?).ok_or(ParseIdError::Zero)
            }
        }
    };
}

id!(
    /// Names one run of a flow: the space in which action ids are unique.
    RunId,
    b"tidegate run\0"
);
id!(
    /// Names one action within a run.
    ///
    /// ```
    /// use tidegate_core::fencing::ActionId;
    ///
    /// let id = ActionId::from_name("order-17");
    /// assert_eq!(id.to_string().parse(), Ok(id));
    /// ```
    ActionId,
    b"tidegate action\0"
);
id!(
    /// Names something that has one owner at a time: a ledger, a device, a shard.
    EnvironmentId,
    b"tidegate environment\0"
);

id!(
    /// Tells one journal from every other. A copy has the id of its source.
    JournalId,
    b"tidegate journal\0"
);

impl From<EnvironmentId> for RunId {
    /// The run of actions that name none: each environment has its own.
    fn from(environment: EnvironmentId) -> Self {
        Self(environment.0)
    }
}

#[cfg(feature = "std")]
impl RunId {
    /// The part of this run in which `tenant` has names of its own.
    pub(crate) fn of_tenant(self, tenant: &crate::tenant::Tenant) -> Self {
        let domain = [&b"tidegate tenant run\0"[..], &self.0].concat();
        Self(derive(&domain, tenant.as_str()))
    }
}

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident, $inner:ident, $int:ty) => {
        $(#[$doc])*
        ///
        /// It counts from 1 and never wraps.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "serde", serde(transparent))]
        pub struct $name($inner);

        impl $name {
            /// Number 1.
            pub const FIRST: Self = Self($inner::MIN);

            /// Restores a recorded number, or gives `None` for zero.
            pub const fn new(value: $int) -> Option<Self> {
                match $inner::new(value) {
                    Some(value) => Some(Self(value)),
                    None => None,
                }
            }

            /// The successor, or `None` when the numbers are exhausted.
            pub const fn next(self) -> Option<Self> {
                match self.0.checked_add(1) {
                    Some(value) => Some(Self(value)),
                    None => None,
                }
            }

            /// The number.
            pub const fn get(self) -> $int {
                self.0.get()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter!(
    /// Numbers the tries of one action.
    Attempt,
    NonZeroU32,
    u32
);
counter!(
    /// Numbers the successive owners of one environment.
    Epoch,
    NonZeroU64,
    u64
);

#[cfg(feature = "serde")]
struct FromText<T>(fn(&str) -> Result<T, ParseIdError>);

#[cfg(feature = "serde")]
impl<T> serde::de::Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an id of 32 hex digits")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

fn derive(domain: &[u8], name: &str) -> [u8; 16] {
    let hash = blake3::Hasher::new()
        .update(domain)
        .update(name.as_bytes())
        .finalize();
    let mut id = [0; 16];
    id.copy_from_slice(&hash.as_bytes()[..16]);
    u128::from_be_bytes(id).max(1).to_be_bytes()
}

fn parse(text: &str) -> Result<u128, ParseIdError> {
    if text.len() != 32 {
        return Err(ParseIdError::Length { len: text.len() });
    }
    text.bytes()
        .enumerate()
        .try_fold(0, |value, (index, byte)| {
            let digit = char::from(byte)
                .to_digit(16)
                .ok_or(ParseIdError::Digit { index })?;
            Ok(value << 4 | u128::from(digit))
        })
}

crate::error::debug_as_sentence!(ParseIdError);
