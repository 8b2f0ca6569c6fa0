//! The errors of a build with no allocator format with `defmt`. Compiling this is the check.

use tidegate::{admission, fencing, fixed, journal, lifecycle, readiness, stable, storage, time};

macro_rules! log {
    ($($name:ident: $error:ty,)*) => {$(
        pub fn $name(error: $error) {
            defmt::error!("{}", error);
        }
    )*};
}

log! {
    claim: fencing::ClaimError,
    closed: lifecycle::Closed,
    damage: journal::Damage,
    digest: tidegate::ParseDigestError,
    elapsed: time::Elapsed,
    fenced: fencing::Fenced,
    id: fencing::ParseIdError,
    ladder: journal::Violation,
    lost: fixed::Lost,
    read: stable::ReadError<u8>,
    refusal: admission::Refusal<u8>,
    setting: tidegate::SettingError,
    signal: readiness::SignalError,
    table_full: storage::TableFull,
    unstable: stable::Unstable,
    wait: fixed::WaitError,
}
