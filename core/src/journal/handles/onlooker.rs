//! How a simulation learns of each effect, and of what the program has declared about it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use crate::journal::model::{Landing, Lands};
use crate::time::Instant;

/// Is told as each effect begins. What it gives is dropped as that effect ends.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a function has none")]
#[expect(clippy::type_complexity, reason = "this is its name")]
pub struct Onlooker(pub Arc<dyn Fn(Begun<'_>) -> Box<dyn Send> + Send + Sync>);

/// An effect that begins.
#[derive(Debug)]
pub struct Begun<'a> {
    /// Its action's name.
    pub name: &'a str,
    /// When the program's word on its landing runs out, unless that has no end.
    pub lands_by: Option<Instant>,
}

impl Onlooker {
    /// `asked_at` is no later than the prepare.
    pub(super) fn tell(
        name: &str,
        lands: Option<Lands>,
        asked_at: Instant,
    ) -> Option<Box<dyn Send>> {
        let Self(tell) = crate::ambient::find()?;
        let span: Option<Duration> = lands.and_then(|lands| match lands.0 {
            Landing::Within(limit) => Some(limit),
            // A second sending can come at any time in the window, and must be recognised too.
            Landing::DeduplicatedFor(window) => Some((window / 4).min(Duration::from_secs(60))),
            Landing::BehindFence => None,
        });
        let lands_by = span.map(|span| asked_at + span);
        Some(tell(Begun { name, lands_by }))
    }
}
