//! What every error of tidegate's shares: a class that survives wrapping, and one way to print.

#[cfg(feature = "alloc")]
mod chain;
mod class;
mod sources;

#[cfg(feature = "alloc")]
pub use chain::Chain;
pub use class::Class;
pub(crate) use class::Mark;
pub use sources::sources;

/// Makes an error's `Debug` form a sentence, since that is what `main` prints when it returns one.
/// With `chain`, the sentence goes on through the error's sources.
#[doc(hidden)]
#[macro_export]
macro_rules! __debug_as_sentence {
    (chain: $($error:ty),+) => {$(
        impl ::core::fmt::Debug for $error {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(&$crate::__private::Chain(self), f)
            }
        }
    )+};
    ($($error:ty),+) => {$(
        impl ::core::fmt::Debug for $error {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                ::core::fmt::Display::fmt(self, f)
            }
        }
    )+};
}
pub(crate) use __debug_as_sentence as debug_as_sentence;

/// What `Error::source` returns for an error of this class that has no further cause.
macro_rules! mark {
    ($($class:tt)+) => {{
        static MARK: $crate::error::Mark = $crate::error::Mark::new($crate::error::Class::$($class)+);
        Some(&MARK as &(dyn ::core::error::Error + 'static))
    }};
}
pub(crate) use mark;

/// The source of another crate's error after which a new attempt may succeed.
pub fn transient_mark() -> Option<&'static (dyn core::error::Error + 'static)> {
    mark!(Transient)
}
