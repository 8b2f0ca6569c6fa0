use core::fmt;

use super::progress::Stage;
use super::{Closed, Lifecycle, OwnedGuard};
use crate::sync::Lock;

/// A way in that outlasts the close, for a server whose work can have arrived before it is read:
/// in a socket's buffer, or in the accept backlog.
///
/// It counts as nothing while the gate is open. From the close until the last one is dropped, a
/// lifecycle's entrances count as one guard, so the shutdown waits for them. Abandonment ends them.
///
/// ```
/// # use tidegate_core::lifecycle::Lifecycle;
/// let lifecycle = Lifecycle::new();
/// let entrance = lifecycle.entrance()?;
/// lifecycle.close();
/// let late_request = entrance.admit()?;
/// drop((entrance, late_request));
/// assert_eq!(lifecycle.in_flight(), 0);
/// # Ok::<(), tidegate_core::lifecycle::Closed>(())
/// ```
pub struct Entrance(Lifecycle);

impl Lifecycle {
    /// Opens an [`Entrance`], unless the gate has closed.
    pub fn entrance(&self) -> Result<Entrance, Closed> {
        self.0.progress.with(|progress| {
            if progress.stage >= Stage::Closing {
                return Err(Closed);
            }
            progress.extra.entrances += 1;
            Ok(Entrance(self.clone()))
        })
    }

    pub(crate) fn shut_entrances(&self) {
        let progress = &self.0.progress;
        drop(progress.with(|progress| progress.extra.entrance_guard.take()));
    }
}

impl Entrance {
    /// Admits one piece of work, after the close too.
    pub fn admit(&self) -> Result<OwnedGuard, Closed> {
        self.0.admit_owned().or_else(|closed| {
            self.0.0.progress.with(|progress| {
                let held = progress.extra.entrance_guard.as_ref();
                held.map(OwnedGuard::follow_up).ok_or(closed)
            })
        })
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        // Dropped after the lock, which the last guard out takes.
        let _guard = self.0.0.progress.with(|progress| {
            let attached = &mut progress.extra;
            attached.entrances -= 1;
            attached.entrance_guard.take_if(|_| attached.entrances == 0)
        });
    }
}

impl fmt::Debug for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Entrance").field(&self.0).finish()
    }
}
