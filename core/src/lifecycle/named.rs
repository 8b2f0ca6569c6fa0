//! What is known of the work that holds guards, for an operator.

use alloc::string::String;
use core::fmt::{self, Write};
use core::time::Duration;

use arrayvec::ArrayString;

use crate::scope::{Scope, Tenant};
use crate::time::{Clock, Instant};

/// One piece of work in flight, whose guard has been [named](super::OwnedGuard::named).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedWork {
    /// What it is. For a request, that is its method and its path.
    pub label: String,
    /// Whom it is for.
    pub tenant: Option<Tenant>,
    /// How long it has been in flight.
    pub age: Duration,
}

/// The label is escaped, so this is one line with nothing in it that a terminal would act on.
impl fmt::Display for NamedWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.label)?;
        if let Some(tenant) = &self.tenant {
            write!(f, " of tenant {:?}", tenant.as_str())?;
        }
        write!(f, " (for {:.1?})", self.age)
    }
}

/// Kept inline, so that naming a request allocates nothing.
#[derive(Clone)]
pub(super) struct Name {
    label: Label,
    pub(super) tenant: Option<Tenant>,
    since: Instant,
}

/// It drops what does not fit.
#[derive(Clone, Default)]
struct Label(ArrayString<100>);

impl Name {
    #[inline]
    pub(super) fn new(scope: &Scope, label: impl fmt::Display) -> Self {
        let mut text = Label::default();
        let _cut_short = write!(text, "{label}");
        Self {
            label: text,
            tenant: scope.tenant().cloned(),
            since: scope.timer().now(),
        }
    }

    pub(super) fn at(&self, now: Instant) -> NamedWork {
        NamedWork {
            label: self.label.0.as_str().into(),
            tenant: self.tenant.clone(),
            age: now - self.since,
        }
    }
}

impl Write for Label {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.try_push_str(text).is_ok() {
            return Ok(());
        }
        let pushed = text.chars().try_for_each(|c| self.0.try_push(c));
        pushed.map_err(|_| fmt::Error)
    }
}
