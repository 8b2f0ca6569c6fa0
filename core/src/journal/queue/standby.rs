//! The commit thread's wait for a store that the process's predecessor still has.

use core::time::Duration;

use super::turns::Queue;
use crate::journal::backend::predecessor;
use crate::journal::engine::Engine;
use crate::journal::store::{StoreError, StoreErrorKind};
use crate::journal::values::JournalError;
use crate::runtime::Threads;
use crate::time::Clock;

const RETRY: Duration = Duration::from_millis(250);
/// A process that exits lets go of its locks a moment after it is seen to. So for this long, the
/// lock is tried at short intervals and is no trouble.
const EXITING: Duration = Duration::from_secs(1);
const EXITING_RETRY: Duration = Duration::from_millis(2);

impl Queue {
    /// Takes the store over and runs `prepare` on it. Gives `false` if the journal closes first.
    /// Requests wait in the queue meanwhile.
    pub(in crate::journal) fn stand_by(
        &self,
        prepare: impl Fn(&mut Engine) -> Result<(), JournalError>,
    ) -> bool {
        let mut left_at = None;
        while !self.is_closing() {
            if !predecessor::leaves_within(RETRY / 5) {
                continue;
            }
            let left_at = *left_at.get_or_insert_with(|| Threads.now());
            let taken =
                self.with_engine(|engine| engine.take_over().and_then(|()| prepare(engine)));
            let error = match taken {
                Ok(()) => {
                    self.condition.set_trouble(None);
                    self.condition.set_waiting(false);
                    return true;
                }
                Err(JournalError::Store(error) | JournalError::InDoubt(error)) => error,
                Err(error) => StoreError::new(StoreErrorKind::Other, error),
            };
            if error.kind() == StoreErrorKind::Locked && Threads.now() < left_at + EXITING {
                std::thread::sleep(EXITING_RETRY);
            } else {
                self.condition.set_trouble(Some(&error));
                std::thread::sleep(RETRY);
            }
        }
        self.close_unused();
        false
    }
}
