//! What an owner claims.

use alloc::string::String;
use core::fmt;

use crate::fencing::EnvironmentId;

/// An environment to claim: a name of at most 1 KiB, or an [`EnvironmentId`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Environment {
    pub(in crate::journal) id: EnvironmentId,
    pub(in crate::journal) name: String,
}

impl Environment {
    /// Its id, which is derived from the name if it has one.
    pub fn id(&self) -> EnvironmentId {
        self.id
    }

    /// Its name, or its id if it has none.
    pub(in crate::journal) fn label(&self) -> String {
        match self.name.is_empty() {
            true => alloc::format!("{}", self.id),
            false => self.name.clone(),
        }
    }
}

/// The name in quotes, or else the id.
impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{}", self.id),
            name => write!(f, "{name:?}"),
        }
    }
}

impl From<String> for Environment {
    fn from(name: String) -> Self {
        Self {
            id: EnvironmentId::from_name(&name),
            name,
        }
    }
}

impl From<&str> for Environment {
    fn from(name: &str) -> Self {
        String::from(name).into()
    }
}

impl From<&String> for Environment {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<EnvironmentId> for Environment {
    fn from(id: EnvironmentId) -> Self {
        Self {
            id,
            name: String::new(),
        }
    }
}
