//! What a client is told of when to come back: `Retry-After`, and the `RateLimit` fields of
//! draft-ietf-httpapi-ratelimit-headers.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use tidegate_core::admission::QuotaLeft;

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT: HeaderName = HeaderName::from_static("ratelimit");

/// The largest integer in a structured field.
const MOST: u64 = 999_999_999_999_999;

/// Whole seconds, never less than `wait` or 1, and at random up to a quarter or 1 s more, so that
/// clients who were refused together do not return together.
pub(crate) fn spread(wait: Duration) -> Duration {
    let latest = wait.saturating_add((wait / 4).max(Duration::from_secs(1)));
    let earliest = seconds(wait).max(1);
    Duration::from_secs(fastrand::u64(
        earliest..=latest.as_secs().clamp(earliest, MOST),
    ))
}

pub(crate) fn fields(
    left: QuotaLeft,
    more_in: Duration,
) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    // A window is whole seconds, so another period is given as the same rate over the next.
    let (period, window) = (left.quota.period(), seconds(left.quota.period()));
    let units =
        u128::from(left.quota.units()) * u128::from(window) * 1_000_000_000 / period.as_nanos();
    let policy = format!("\"default\";q={};w={window}", units.min(MOST.into()));
    let limit = format!("\"default\";r={};t={}", left.remaining, seconds(more_in));
    let field = |(name, text): (_, String)| Some((name, text.try_into().ok()?));
    [(POLICY, policy), (LIMIT, limit)]
        .into_iter()
        .filter_map(field)
}

fn seconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000_000).min(MOST.into()) as u64
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_wait_is_spread_over_every_second_that_is_allowed() {
        let all = |wait| -> Vec<u64> {
            let seen: BTreeSet<_> = (0..2_000).map(|_| spread(wait).as_secs()).collect();
            seen.into_iter().collect()
        };
        assert_eq!(all(Duration::ZERO), [1]);
        assert_eq!(all(Duration::from_millis(300)), [1]);
        assert_eq!(all(Duration::from_secs(1)), [1, 2]);
        assert_eq!(all(Duration::from_millis(2_500)), [3]);
        assert_eq!(all(Duration::from_millis(19_900)), [20, 21, 22, 23, 24]);
        assert_eq!(all(Duration::MAX), [MOST]);
    }
}
