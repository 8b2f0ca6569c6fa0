use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use crate::SettingError;
use crate::sync::{Lock, Mutex};
use crate::time::Instant;

/// Amounts are hundredths of a retry.
const RETRY: u32 = 100;
/// What a new budget holds, and the most that one can.
const AT_FIRST: u32 = 10 * RETRY;
const AT_MOST: u32 = 100 * RETRY;
/// An empty budget still allows a retry this long after the last.
const FLOOR: Duration = Duration::from_secs(10);

/// Bounds the retries of many callers to a part of their first attempts, so that retries cannot
/// multiply an overload. Clones are the same budget; keep one for each thing that you call.
///
/// It begins with 10 retries and saves up at most 100. When it is empty, it still allows one every
/// 10 s.
///
/// ```
/// # use tidegate_core::{runtime::{Threads, block_on}, scope::{Retry, RetryBudget, Scope}};
/// # let (scope, fetch) = (Scope::root(Threads), async |_attempt| Ok(7));
/// let budget = RetryBudget::default();
/// let reply = scope.retry_on(&budget, "fetch", Retry::default(), fetch);
/// # assert_eq!(block_on(reply).unwrap(), 7);
/// ```
#[derive(Clone)]
pub struct RetryBudget {
    percent: u32,
    state: Arc<Mutex<State>>,
}

struct State {
    balance: u32,
    last_retry: Instant,
}

impl RetryBudget {
    /// Allows so many retries for each 100 first attempts, from 0 to 100.
    pub fn percent(percent: u32) -> Result<Self, SettingError> {
        SettingError::check("retry budget", percent.into(), 0, 100)?;
        Ok(Self {
            percent,
            ..Self::default()
        })
    }

    /// Counts a first attempt, for a loop of your own.
    pub fn deposit(&self) {
        (self.state).with(|state| state.balance = (state.balance + self.percent).min(AT_MOST));
    }

    /// Takes a retry if there is one to take, for a loop of your own.
    #[must_use = "retry only if it is true"]
    pub fn try_withdraw(&self, now: Instant) -> bool {
        self.state.with(|state| {
            let allowed = state.balance >= RETRY || now - state.last_retry >= FLOOR;
            if allowed {
                state.balance = state.balance.saturating_sub(RETRY);
                state.last_retry = state.last_retry.max(now);
            }
            allowed
        })
    }
}

/// 8%, which with what it has saved keeps retries under a tenth of the load.
impl Default for RetryBudget {
    fn default() -> Self {
        let state = State {
            balance: AT_FIRST,
            last_retry: Instant::ZERO,
        };
        Self {
            percent: 8,
            state: Arc::new(Mutex::new(state)),
        }
    }
}

impl fmt::Debug for RetryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryBudget")
            .field("percent", &self.percent)
            .field("retries", &self.state.with(|state| state.balance / RETRY))
            .finish()
    }
}
