use std::hint::black_box;

use tidegate::runtime::Threads;
use tidegate::scope::Scope;
use tokio_util::sync::CancellationToken;

use crate::measure::{Measured, compare, repeat};

pub(super) fn check() -> Measured {
    const TIMES: usize = 1_000_000;
    let (scope, token) = (
        Scope::root(Threads).child("request")?,
        CancellationToken::new().child_token(),
    );
    compare(
        TIMES,
        || repeat(TIMES, || assert!(!scope.is_cancelled())),
        || repeat(TIMES, || assert!(!token.is_cancelled())),
    )
}

pub(super) fn child() -> Measured {
    const TIMES: usize = 100_000;
    let (scope, token) = (Scope::root(Threads), CancellationToken::new());
    // Stocks the allocator's cache for both sides. With one block in use at a time, glibc can keep
    // handing out an odd-sized leftover of an earlier row, which misses the cache every time.
    drop(Vec::from_iter(
        (0..64).map(|_| (scope.child("step"), token.child_token())),
    ));
    compare(
        TIMES,
        || repeat(TIMES, || drop(black_box(scope.child("step")))),
        || repeat(TIMES, || drop(black_box(token.child_token()))),
    )
}
