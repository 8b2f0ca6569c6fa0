//! What is stored with an action beside its events.

use core::fmt;
use core::time::Duration;

/// The program's word on when an effect that was cut off can no longer land.
///
/// A look-up that finds nothing does not prove that nothing is on its way, so it settles an attempt
/// only as far as this allows. Declare it for an action, or for a whole environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lands(pub(in crate::journal) Landing);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Landing {
    BehindFence,
    Within(Duration),
    DeduplicatedFor(Duration),
}

impl Lands {
    /// The effect shows in a look-up within `limit` of its being prepared, or never. A look-up
    /// begun after that settles it. It is not started with less than half of `limit` left.
    ///
    /// Make it longer than the call's own timeout plus any queue at the other side. It must be at
    /// least 1 ms.
    pub const fn within(limit: Duration) -> Self {
        Self(Landing::Within(limit))
    }

    /// Every write passes a fence. A look-up settles the attempt once the fence shuts out its
    /// token.
    pub const fn behind_fence() -> Self {
        Self(Landing::BehindFence)
    }

    /// The resource recognises an idempotency key for `window`, which must be at least 1 ms. A
    /// repeated dispatch sends an unknown attempt again during the first nine tenths of it, counted
    /// from the action's first attempt. The last tenth is left for the call to arrive in.
    pub const fn deduplicated_for(window: Duration) -> Self {
        Self(Landing::DeduplicatedFor(window))
    }
}

#[cfg(feature = "std")]
impl Lands {
    pub(in crate::journal) fn check(self) -> Result<Self, crate::SettingError> {
        if let Landing::Within(span) | Landing::DeduplicatedFor(span) = self.0 {
            let least = Duration::from_millis(1);
            crate::SettingError::check_duration("the time of `Lands`", span, least, Duration::MAX)?;
        }
        Ok(self)
    }
}

impl fmt::Display for Lands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Landing::BehindFence => f.write_str("behind a fence"),
            Landing::Within(limit) => write!(f, "within {limit:?}"),
            Landing::DeduplicatedFor(window) => write!(f, "deduplicated for {window:?}"),
        }
    }
}

/// What was declared when an attempt was prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Declared {
    /// It was stored by version 1 or appended by hand, and takes its environment's declaration.
    Inherited,
    Nothing,
    As(Lands),
}

/// Who may repeat an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Audience<T> {
    Anyone,
    /// Only work that has no tenant.
    NoTenant,
    Tenant(T),
}

#[cfg(feature = "std")]
impl<T> Audience<T> {
    pub(in crate::journal) fn map<'a, U>(&'a self, change: impl FnOnce(&'a T) -> U) -> Audience<U> {
        match self {
            Self::Anyone => Audience::Anyone,
            Self::NoTenant => Audience::NoTenant,
            Self::Tenant(tenant) => Audience::Tenant(change(tenant)),
        }
    }
}

/// The optional fields of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) struct Details<'a> {
    pub(in crate::journal) audience: Audience<&'a str>,
    pub(in crate::journal) declared: Declared,
    /// For how many milliseconds it is remembered once settled, or 0 to leave that to its
    /// environment.
    pub(in crate::journal) lifetime: u64,
    /// Tells an action from a forgotten one of the same name. It is 0 where nothing is forgotten.
    pub(in crate::journal) incarnation: u64,
    /// When the action's first attempt was prepared, or 0 for the record's own time.
    pub(in crate::journal) first_millis: u64,
    /// The length of a receipt that was too long to keep, or 0.
    pub(in crate::journal) lost_receipt: u64,
    pub(in crate::journal) ran_twice: bool,
    /// The attempt was never prepared.
    pub(in crate::journal) withdrawn: bool,
}

impl Details<'_> {
    pub(in crate::journal) const NONE: Self = Self {
        audience: Audience::Anyone,
        declared: Declared::Inherited,
        lifetime: 0,
        incarnation: 0,
        first_millis: 0,
        lost_receipt: 0,
        ran_twice: false,
        withdrawn: false,
    };
}
