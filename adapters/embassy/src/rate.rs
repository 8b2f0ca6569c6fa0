//! Converts between a driver's ticks and nanoseconds, exactly and without 128-bit arithmetic.

use tidegate_core::time::Instant;

/// The tick that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// So many `ticks` take so many `nanos`. In lowest terms, most rates leave a multiplication.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    ticks: u64,
    nanos: u64,
}

impl Rate {
    pub(crate) const fn new(hertz: u64) -> Self {
        const SECOND: u64 = 1_000_000_000;
        let (mut common, mut rest) = (hertz, SECOND);
        while rest != 0 {
            (common, rest) = (rest, common % rest);
        }
        Self {
            ticks: hertz / common,
            nanos: SECOND / common,
        }
    }

    /// When `tick` begins, rounded down.
    #[inline(always)]
    pub(crate) fn instant_of(self, tick: u64) -> Instant {
        let whole = (tick / self.ticks).saturating_mul(self.nanos);
        Instant::from_nanos(whole.saturating_add(tick % self.ticks * self.nanos / self.ticks))
    }

    /// The first tick at which the clock reads `deadline` or later.
    #[inline(always)]
    pub(crate) fn first_tick_at(self, deadline: Instant) -> u64 {
        if deadline == Instant::NEVER {
            return NEVER;
        }
        let nanos = deadline.as_nanos();
        let whole = (nanos / self.nanos).saturating_mul(self.ticks);
        whole.saturating_add((nanos % self.nanos * self.ticks).div_ceil(self.nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATES: [u64; 7] = [
        1,
        1_000,
        32_768,
        1_000_000,
        168_000_000,
        1_000_000_000,
        5_242_880_000,
    ];

    /// Every power of two, and of three, with its neighbours.
    fn samples() -> impl Iterator<Item = u64> {
        let powers = (0..64).map(|n| 1 << n).chain((0..41).map(|n| 3_u64.pow(n)));
        powers.flat_map(|n| [n - 1, n, n + 1]).chain([u64::MAX - 1])
    }

    fn saturate(wide: u128) -> u64 {
        wide.try_into().unwrap_or(u64::MAX)
    }

    #[test]
    fn conversions_agree_with_wide_arithmetic() {
        for hertz in RATES {
            let (rate, wide) = (Rate::new(hertz), u128::from(hertz));
            for n in samples() {
                let nanos = saturate(u128::from(n) * 1_000_000_000 / wide);
                assert_eq!(rate.instant_of(n).as_nanos(), nanos, "{n} at {hertz} Hz");
                let tick = saturate((u128::from(n) * wide).div_ceil(1_000_000_000));
                let found = rate.first_tick_at(Instant::from_nanos(n));
                assert_eq!(found, tick, "{n} at {hertz} Hz");
            }
        }
    }

    #[test]
    fn never_is_no_tick_at_any_rate() {
        for hertz in RATES {
            assert_eq!(Rate::new(hertz).first_tick_at(Instant::NEVER), NEVER);
        }
    }
}
