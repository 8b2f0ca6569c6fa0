//! Converts between a driver's ticks and nanoseconds, exactly and with no wide division.

use tidegate_core::time::Instant;

/// The tick that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// So many `ticks` take so many `nanos`. In lowest terms, most rates leave a multiplication.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    ticks: u32,
    nanos: u32,
}

impl Rate {
    pub(crate) const fn new(hertz: u64) -> Self {
        const SECOND: u64 = 1_000_000_000;
        let (mut common, mut rest) = (hertz, SECOND);
        while rest != 0 {
            (common, rest) = (rest, common % rest);
        }
        assert!(hertz / common < 1 << 31, "unsupported tick rate");
        Self {
            ticks: (hertz / common) as u32,
            nanos: (SECOND / common) as u32,
        }
    }

    /// When `tick` begins, rounded down.
    #[inline(always)]
    pub(crate) fn instant_of(self, tick: u64) -> Instant {
        Instant::from_nanos(scale(tick, self.nanos, self.ticks).0)
    }

    /// The first tick at which the clock reads `deadline` or later.
    #[inline(always)]
    pub(crate) fn first_tick_at(self, deadline: Instant) -> u64 {
        if deadline == Instant::NEVER {
            return NEVER;
        }
        let (tick, rest) = scale(deadline.as_nanos(), self.ticks, self.nanos);
        tick.saturating_add((rest > 0).into())
    }
}

/// `value * times / over`, saturating, and the remainder. Rates are constants, so the tests fold.
#[inline(always)]
fn scale(value: u64, times: u32, over: u32) -> (u64, u32) {
    match (u64::from(times), over) {
        (times, 1) => (value.saturating_mul(times), 0),
        (1, over) => divide(value, over),
        (times, over) => {
            let (whole, part) = divide(value, over);
            let (extra, rest) = divide(u64::from(part) * times, over);
            (whole.saturating_mul(times).saturating_add(extra), rest)
        }
    }
}

/// Long division in 32 bits. The compiler's 64-bit division takes 900 bytes of flash.
#[inline]
fn divide(mut value: u64, divisor: u32) -> (u64, u32) {
    // The widest digit that divides 64 and fits beside a remainder.
    let bits = 1 << divisor.leading_zeros().ilog2();
    let mut rest = 0;
    for _ in 0..64 / bits {
        let part = rest << bits | (value >> (64 - bits)) as u32;
        value = value << bits | u64::from(part / divisor);
        rest = part % divisor;
    }
    (value, rest)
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
