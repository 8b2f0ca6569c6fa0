use alloc::sync::Arc;
use core::borrow::Borrow;
use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::str::FromStr;

use arrayvec::ArrayString;

/// A tenant's name: 1 to 128 bytes of ASCII letters, digits and `-_.:@|/+=`. Cheap to clone.
///
/// E-mail addresses and identity providers' subjects fit. The alphabet makes a name safe as it is
/// in a log line, a header or a metric label. In a path or a URL it needs escaping.
///
/// ```
/// # use tidegate_core::scope::Tenant;
/// assert_eq!(Tenant::new("acme").unwrap().as_str(), "acme");
/// assert!(Tenant::new("two words").is_err());
/// ```
#[derive(Clone)]
pub struct Tenant(Name);

/// A short name is made and cloned with no allocation and no atomic operation.
#[derive(Clone)]
enum Name {
    Short(ArrayString<24>),
    Long(Arc<str>),
}

/// The text is not a [`Tenant`] name.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum InvalidTenant {
    /// It is empty.
    #[error("the name is empty")]
    Empty,
    /// It is longer than [`Tenant::MAX_LEN`].
    #[error("the name is {len} bytes long (limit {})", Tenant::MAX_LEN)]
    TooLong {
        /// Its length in bytes.
        len: usize,
    },
    /// It has a character outside the alphabet.
    #[error(
        "the name has {found:?} at byte {at}; only ASCII letters, digits and -_.:@|/+= are allowed"
    )]
    Character {
        /// The first such character.
        found: char,
        /// Its offset in bytes.
        at: usize,
    },
}

impl Tenant {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 128;

    /// Checks `name`.
    pub fn new(name: &str) -> Result<Self, InvalidTenant> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:@|/+=".contains(c);
        if name.is_empty() {
            Err(InvalidTenant::Empty)
        } else if name.len() > Self::MAX_LEN {
            Err(InvalidTenant::TooLong { len: name.len() })
        } else if let Some((at, found)) = name.char_indices().find(|&(_, c)| !allowed(c)) {
            Err(InvalidTenant::Character { found, at })
        } else {
            let short = ArrayString::from(name);
            Ok(Self(
                short.map_or_else(|_| Name::Long(name.into()), Name::Short),
            ))
        }
    }

    /// The name.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Name::Short(name) => name,
            Name::Long(name) => name,
        }
    }
}

impl PartialEq for Tenant {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Tenant {}

impl PartialOrd for Tenant {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Tenant {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl Hash for Tenant {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl FromStr for Tenant {
    type Err = InvalidTenant;

    fn from_str(name: &str) -> Result<Self, InvalidTenant> {
        Self::new(name)
    }
}

impl TryFrom<&str> for Tenant {
    type Error = InvalidTenant;

    fn try_from(name: &str) -> Result<Self, InvalidTenant> {
        Self::new(name)
    }
}

impl TryFrom<alloc::string::String> for Tenant {
    type Error = InvalidTenant;

    fn try_from(name: alloc::string::String) -> Result<Self, InvalidTenant> {
        Self::new(&name)
    }
}

impl AsRef<str> for Tenant {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for Tenant {
    fn borrow(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Tenant {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Tenant {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = alloc::string::String::deserialize(deserializer)?;
        Self::new(&name)
            .map_err(|error| serde::de::Error::custom(format_args!("tenant {name:?}: {error}")))
    }
}

crate::error::debug_as_sentence!(InvalidTenant);
