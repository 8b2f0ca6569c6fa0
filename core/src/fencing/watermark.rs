//! The rule of a fence, as a machine.

use super::{EnvironmentId, Epoch, Fenced, Token};

/// The highest epoch that a resource has seen for its environment.
///
/// Keep it under the same lock, or in the same transaction, as the resource, so that the check and
/// the write are one step. A resource that outlives its process must store [`token`](Self::token)
/// with its data and come back through [`restore`](Self::restore).
///
/// ```
/// use tidegate_core::fencing::{EnvironmentId, Epoch, Token, Watermark};
///
/// let motor = EnvironmentId::new(1).unwrap();
/// let (old, new) = (Token::new(motor, Epoch::FIRST), Token::new(motor, Epoch::new(2).unwrap()));
///
/// let mut mark = Watermark::new(motor);
/// assert!(mark.raise(old).is_ok());
/// assert!(mark.raise(new).is_ok());
/// assert!(mark.raise(old).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watermark(Token);

impl Watermark {
    /// A mark that lets any epoch of `environment` pass.
    pub const fn new(environment: EnvironmentId) -> Self {
        Self(Token::new(environment, Epoch::FIRST))
    }

    /// A mark that has already seen `token`.
    pub const fn restore(token: Token) -> Self {
        Self(token)
    }

    /// Lets `token` pass and refuses every older one from now on.
    ///
    /// # Errors
    ///
    /// If the token is older than one already seen, or belongs to another environment.
    pub fn raise(&mut self, token: Token) -> Result<(), Fenced> {
        let (environment, presented, current) =
            (token.environment(), token.epoch(), self.0.epoch());
        if environment != self.0.environment() {
            return Err(Fenced::UnknownEnvironment { environment });
        }
        if presented < current {
            return Err(Fenced::Superseded {
                environment,
                presented,
                current,
            });
        }
        self.0 = token;
        Ok(())
    }

    /// The oldest token that can still pass.
    pub const fn token(&self) -> Token {
        self.0
    }
}
