//! The walk along an error's causes.

use core::error::Error;
use core::iter;

/// More than any honest chain has, so that one which loops still ends.
const LONGEST_CHAIN: usize = 64;

/// `error`, and then each of its sources.
pub fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source()).take(LONGEST_CHAIN)
}
