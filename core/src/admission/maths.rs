//! The functions that the estimates need, and that `core` lacks.

/// To about six digits.
pub(super) fn square_root(value: f64) -> f64 {
    if value <= 0.0 {
        return 0.0;
    }
    // Halving the exponent is within 7%, and each of Newton's steps squares the error.
    let guess = f64::from_bits((value.to_bits() >> 1) + (1023 << 51));
    let step = |guess: f64| (guess + value / guess) / 2.0;
    step(step(guess))
}

/// e⁻ˣ, closely while it matters, and still falling to 0 after that.
pub(super) fn decay(x: f64) -> f64 {
    1.0 / (1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0))))
}

/// To within 0.09, which [`power_of_two`] undoes exactly: a float's bits are linear in between its
/// powers of two.
pub(super) fn log2(value: f64) -> f32 {
    (value as f32).to_bits() as f32 / (1 << 23) as f32 - 127.0
}

pub(super) fn power_of_two(exponent: f32) -> f64 {
    f32::from_bits(((exponent.clamp(-100.0, 100.0) + 127.0) * (1 << 23) as f32) as u32).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_the_standard_library() {
        for value in [1e-12_f64, 0.02, 0.5, 2.0, 3.9, 1e15] {
            assert!(
                (square_root(value) / value.sqrt() - 1.0).abs() < 1e-5,
                "{value}"
            );
        }
        for value in [1e-6_f64, 0.7, 1.0, 50.0, 1e18] {
            assert!(
                (f64::from(log2(value)) - value.log2()).abs() < 0.09,
                "{value}"
            );
            assert!(
                (power_of_two(log2(value)) / value - 1.0).abs() < 1e-4,
                "{value}"
            );
        }
        for x in [0.0_f64, 0.01, 0.5, 1.0, 3.0, 50.0] {
            assert!((decay(x) - (-x).exp()).abs() < 0.03, "{x}");
        }
    }
}
