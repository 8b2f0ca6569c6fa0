//! The broker and the fence for firmware.

use core::fmt;

use super::{Authority, ClaimError, EnvironmentId, Epoch, Fenced, History, Token, Watermark};
use crate::storage::Fixed;
use crate::sync::{CriticalSection, Lock};

/// A [broker](crate::fencing::Broker) for `N` environments that can be a `static` and be called
/// from an interrupt.
///
/// ```
/// use tidegate_core::fencing::EnvironmentId;
/// use tidegate_core::fixed::{Broker, Fence};
///
/// const MOTOR: EnvironmentId = EnvironmentId::new(1).unwrap();
/// static BROKER: Broker<1> = Broker::new();
/// static SPEED: Fence<u16> = Fence::new(MOTOR, 0);
///
/// let old = BROKER.authorize(BROKER.register(MOTOR)?)?;
/// SPEED.raise(BROKER.replace(MOTOR)?)?;
/// assert!(SPEED.apply(old.token(), |speed| *speed = 900).is_err());
/// assert_eq!(SPEED.read(|speed| *speed), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker<const N: usize>(CriticalSection<super::Broker<Fixed<N>>>);

impl<const N: usize> Broker<N> {
    /// A broker that knows no environment.
    pub const fn new() -> Self {
        Self(CriticalSection::new(super::Broker::new()))
    }

    /// Takes a new environment, at epoch 1. The one after the `N`th is refused with
    /// [`ClaimError::TableFull`].
    pub fn register(&self, environment: EnvironmentId) -> Result<Token, ClaimError> {
        self.0.with(|broker| broker.register(environment))
    }

    /// Takes an environment over, at the epoch after the highest in `history`.
    pub fn adopt(&self, environment: EnvironmentId, history: History) -> Result<Token, ClaimError> {
        self.0.with(|broker| broker.adopt(environment, history))
    }

    /// Adopts an environment if it was ever claimed, and registers it if not.
    pub fn claim(&self, environment: EnvironmentId, history: History) -> Result<Token, ClaimError> {
        self.0.with(|broker| broker.claim(environment, history))
    }

    /// Moves an open environment to its next epoch, which supersedes every authority so far.
    pub fn replace(&self, environment: EnvironmentId) -> Result<Token, ClaimError> {
        self.0.with(|broker| broker.replace(environment))
    }

    /// Gives an environment up. It stays known as closed, and can be adopted.
    pub fn close(&self, environment: EnvironmentId) -> Result<(), ClaimError> {
        self.0.with(|broker| broker.close(environment))
    }

    /// Learns of a claim made elsewhere. If it is later than the one held here, that hold is over.
    pub fn observe(&self, token: Token) {
        self.0.with(|broker| broker.observe(token));
    }

    /// Mints an authority if `token` is the current epoch of an open environment.
    pub fn authorize(&self, token: Token) -> Result<Authority, Fenced> {
        self.0.with(|broker| broker.authorize(token))
    }

    /// Repeats the check of [`authorize`](Self::authorize).
    pub fn revalidate(&self, authority: &Authority) -> Result<(), Fenced> {
        self.0.with(|broker| broker.revalidate(authority))
    }

    /// The latest epoch known for an environment.
    pub fn epoch(&self, environment: EnvironmentId) -> Option<Epoch> {
        self.0.with(|broker| broker.epoch(environment))
    }

    /// Whether the environment is held here, and so may act.
    pub fn is_open(&self, environment: EnvironmentId) -> bool {
        self.0.with(|broker| broker.is_open(environment))
    }
}

impl<const N: usize> Default for Broker<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for Broker<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}

/// A resource that only its latest owner can write to, fit for a `static`. See [`Broker`] for an
/// example.
///
/// Closures run inside a critical section, so keep them short. They must not use their own fence.
pub struct Fence<T>(CriticalSection<(Watermark, T)>);

impl<T> Fence<T> {
    /// Puts `resource` behind a fence that any epoch of `environment` can pass.
    pub const fn new(environment: EnvironmentId, resource: T) -> Self {
        Self(CriticalSection::new((
            Watermark::new(environment),
            resource,
        )))
    }

    /// Refuses every token older than this one from now on.
    pub fn raise(&self, token: Token) -> Result<(), Fenced> {
        self.apply(token, |_| ())
    }

    /// Raises the fence to `token` and runs `write`, as one step. A refused `write` is not run.
    pub fn apply<R>(&self, token: Token, write: impl FnOnce(&mut T) -> R) -> Result<R, Fenced> {
        self.0
            .with(|(mark, resource)| mark.raise(token).map(|()| write(resource)))
    }

    /// Looks at the resource, between writes.
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        self.0.with(|(_, resource)| look(resource))
    }

    /// The oldest token that can still pass.
    pub fn token(&self) -> Token {
        self.0.with(|(mark, _)| mark.token())
    }
}

impl<T> fmt::Debug for Fence<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}
