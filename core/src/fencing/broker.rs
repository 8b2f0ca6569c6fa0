//! Who may act in which environment.

use core::fmt;

use super::{ClaimError, EnvironmentId, Epoch, Fenced, Token};
use crate::storage::{Map, Storage};

/// Proof that a token was current when a [`Broker`] checked it.
///
/// It cannot be cloned or built by a caller. It ages: [`Broker::revalidate`] it at the handoff, and
/// send its [`token`](Self::token) along so that the resource can check again.
///
/// ```compile_fail,E0599
/// fn twice(authority: tidegate_core::fencing::Authority) -> impl Sized {
///     (authority.clone(), authority)
/// }
/// ```
///
/// ```compile_fail,E0423
/// # use tidegate_core::fencing::{Authority, Token};
/// fn forge(token: Token) -> Authority { Authority(token) }
/// ```
#[derive(Debug)]
pub struct Authority(Token);

impl Authority {
    /// The fencing token to send with the write.
    pub const fn token(&self) -> Token {
        self.0
    }
}

/// What a journal says about one environment, for [`Broker::adopt`] and [`Broker::claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum History {
    /// The journal could not be read. This is never taken for an empty one.
    Unreadable,
    /// The journal holds no claim.
    Empty,
    /// The journal holds claims on other environments only.
    OtherEnvironments,
    /// The highest epoch at which the environment was ever claimed.
    Claimed(Epoch),
}

/// The ways to come to hold an environment.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    Register,
    Adopt,
    Either,
    Replace(Epoch),
    /// Adopts it only from a claim of this same writer's, whose reply was lost.
    #[cfg(feature = "std")]
    Retake,
    /// Takes it only if nobody has since this epoch.
    #[cfg(feature = "std")]
    After(Option<Epoch>),
    /// Becomes one of its members.
    #[cfg(feature = "std")]
    Join,
    /// Becomes a new member, in place of the one at this epoch.
    #[cfg(feature = "std")]
    Rejoin(Epoch),
}

impl Claim {
    /// The token that a claim would get, given what this process `held`.
    pub(crate) fn plan(
        self,
        environment: EnvironmentId,
        held: Option<Tenure>,
        history: History,
    ) -> Result<Token, ClaimError> {
        let recorded = if let History::Claimed(epoch) = history {
            Some(epoch)
        } else {
            None
        };
        let highest = held.map(|held| held.epoch).max(recorded);
        match (self, highest, history) {
            (Self::Replace(epoch), ..) => {
                Tenure::check(held, Token::new(environment, epoch))?;
            }
            #[cfg(feature = "std")]
            (Self::Rejoin(epoch), ..) => {
                Tenure::check(held, Token::new(environment, epoch))?;
            }
            #[cfg(feature = "std")]
            (Self::After(seen), Some(epoch), _) if recorded != seen => {
                return Err(ClaimError::AlreadyRegistered { environment, epoch });
            }
            (Self::Register, Some(epoch), _) => {
                return Err(ClaimError::AlreadyRegistered { environment, epoch });
            }
            (_, Some(epoch), _) if held.is_some_and(|held| held.open) => {
                return Err(ClaimError::AlreadyRegistered { environment, epoch });
            }
            (_, _, History::Unreadable) => return Err(ClaimError::Unreadable),
            (Self::Adopt, _, History::Empty) => return Err(ClaimError::NothingToAdopt),
            (Self::Adopt, _, History::OtherEnvironments) => {
                return Err(ClaimError::OtherEnvironments { environment });
            }
            _ => {}
        }
        let epoch = highest.map_or(Some(Epoch::FIRST), Epoch::next);
        Ok(Token::new(
            environment,
            epoch.ok_or(ClaimError::Exhausted { environment })?,
        ))
    }
}

/// The latest epoch of an environment, and whether it may still act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenure {
    pub(crate) epoch: Epoch,
    pub(crate) open: bool,
}

impl Tenure {
    pub(crate) fn check(tenure: Option<Self>, token: Token) -> Result<(), Fenced> {
        let (environment, presented) = (token.environment(), token.epoch());
        let Self {
            epoch: current,
            open,
        } = tenure.ok_or(Fenced::UnknownEnvironment { environment })?;
        if presented < current {
            Err(Fenced::Superseded {
                environment,
                presented,
                current,
            })
        } else if presented > current {
            Err(Fenced::NeverIssued {
                environment,
                presented,
                current,
            })
        } else if open {
            Ok(())
        } else {
            Err(Fenced::Closed { environment })
        }
    }
}

/// Issues epochs, and authority to act under them.
///
/// This is a pure machine: it remembers nothing across a restart and does no I/O. A journal drives
/// one, and makes each claim durable before it is used. Without a journal, that is the caller's
/// job.
///
/// ```
/// use tidegate_core::fencing::{Broker, EnvironmentId, Fenced};
/// use tidegate_core::storage::Fixed;
///
/// let motor = EnvironmentId::from_name("motor");
/// let mut broker = Broker::<Fixed<4>>::new();
/// let first = broker.register(motor)?;
/// let authority = broker.authorize(first)?;
///
/// broker.replace(motor)?;
/// assert!(matches!(broker.revalidate(&authority), Err(Fenced::Superseded { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker<S: Storage> {
    tenures: Map<EnvironmentId, Tenure, S>,
}

impl<S: Storage> Broker<S> {
    /// A broker that knows no environment.
    pub const fn new() -> Self {
        Self {
            tenures: Map::new(),
        }
    }

    /// Takes a new environment, at epoch 1.
    ///
    /// # Errors
    ///
    /// [`ClaimError::AlreadyRegistered`] if it is known, even as closed.
    pub fn register(&mut self, environment: EnvironmentId) -> Result<Token, ClaimError> {
        self.take(Claim::Register, environment, History::Empty)
    }

    /// Takes an environment over, at the epoch after the highest ever claimed.
    ///
    /// # Errors
    ///
    /// If it is held here already, or `history` shows no claim on it.
    pub fn adopt(
        &mut self,
        environment: EnvironmentId,
        history: History,
    ) -> Result<Token, ClaimError> {
        self.take(Claim::Adopt, environment, history)
    }

    /// Adopts an environment if it was ever claimed, and registers it if not.
    ///
    /// # Errors
    ///
    /// If it is held here already, or `history` is unreadable.
    pub fn claim(
        &mut self,
        environment: EnvironmentId,
        history: History,
    ) -> Result<Token, ClaimError> {
        self.take(Claim::Either, environment, history)
    }

    /// Moves an open environment to its next epoch, which supersedes every authority so far.
    ///
    /// # Errors
    ///
    /// If it is unknown or closed, or has used every epoch.
    pub fn replace(&mut self, environment: EnvironmentId) -> Result<Token, ClaimError> {
        let epoch = self
            .epoch(environment)
            .ok_or(Fenced::UnknownEnvironment { environment })?;
        self.take(Claim::Replace(epoch), environment, History::Empty)
    }

    /// Gives an environment up. It stays known as closed, and can be adopted. Closing twice is
    /// harmless.
    ///
    /// # Errors
    ///
    /// If it is unknown.
    pub fn close(&mut self, environment: EnvironmentId) -> Result<(), ClaimError> {
        let epoch = self
            .epoch(environment)
            .ok_or(Fenced::UnknownEnvironment { environment })?;
        self.set(environment, Tenure { epoch, open: false })
    }

    /// Learns of a claim made elsewhere. If it is later than the one held here, that hold is over.
    pub fn observe(&mut self, token: Token) {
        if let Some(slot) = self.tenures.find(&token.environment()) {
            let tenure = self.tenures.value_mut(slot);
            if tenure.epoch < token.epoch() {
                *tenure = Tenure {
                    epoch: token.epoch(),
                    open: false,
                };
            }
        }
    }

    /// Mints an authority if `token` is the current epoch of an open environment.
    pub fn authorize(&self, token: Token) -> Result<Authority, Fenced> {
        Tenure::check(self.tenure(token.environment()), token).map(|()| Authority(token))
    }

    /// Repeats the check of [`authorize`](Self::authorize).
    pub fn revalidate(&self, authority: &Authority) -> Result<(), Fenced> {
        self.authorize(authority.0).map(drop)
    }

    /// The latest epoch known for an environment.
    pub fn epoch(&self, environment: EnvironmentId) -> Option<Epoch> {
        self.tenure(environment).map(|tenure| tenure.epoch)
    }

    /// Whether the environment is held here, and so may act.
    pub fn is_open(&self, environment: EnvironmentId) -> bool {
        self.tenure(environment).is_some_and(|tenure| tenure.open)
    }

    pub(crate) fn set(
        &mut self,
        environment: EnvironmentId,
        tenure: Tenure,
    ) -> Result<(), ClaimError> {
        self.tenures
            .set(environment, tenure)
            .map(drop)
            .map_err(|full| ClaimError::TableFull {
                capacity: full.capacity,
            })
    }

    // Returned through memory, it would cost a firmware 40 bytes.
    #[inline(always)]
    pub(crate) fn tenure(&self, environment: EnvironmentId) -> Option<Tenure> {
        self.tenures.get(&environment).copied()
    }

    fn take(
        &mut self,
        claim: Claim,
        environment: EnvironmentId,
        history: History,
    ) -> Result<Token, ClaimError> {
        let token = claim.plan(environment, self.tenure(environment), history)?;
        self.set(
            environment,
            Tenure {
                epoch: token.epoch(),
                open: true,
            },
        )?;
        Ok(token)
    }
}

impl<S: Storage> Default for Broker<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> fmt::Debug for Broker<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tenures.iter()).finish()
    }
}
