//! What a test's runtime puts in place of the machine, for the code that it is running.
//!
//! Most of tidegate is handed its runtime. A few defaults are not: the clock of `Admission::new`,
//! the disk of a `FileStore`, the time of day. Each asks here first, by the type of the part that
//! it needs. Without the `test-util` feature nothing is ever found, and the asking compiles away.

use core::any::Any;

#[cfg(feature = "test-util")]
pub use with_test_util::{Entered, Parts};

/// The part that marks a simulated process, which has no threads, signals or randomness of its own.
#[derive(Clone, Copy, Debug)]
pub struct Simulated;

/// The part of this type, if this thread is running under a runtime that has one.
#[inline]
pub fn find<T: Any + Clone>() -> Option<T> {
    #[cfg(feature = "test-util")]
    return with_test_util::find();
    #[cfg(not(feature = "test-util"))]
    None
}

/// Whether this thread is running a simulated process.
#[inline]
pub fn is_simulated() -> bool {
    find::<Simulated>().is_some()
}

#[cfg(feature = "test-util")]
mod with_test_util {
    use alloc::boxed::Box;
    use alloc::sync::Arc;
    use alloc::vec::Vec;
    use core::any::Any;
    use core::cell::RefCell;

    std::thread_local!(static CURRENT: RefCell<Option<Parts>> = const { RefCell::new(None) });

    /// Values of different types. Cheap to clone.
    #[derive(Clone, Debug)]
    pub struct Parts(Arc<[Box<dyn Any + Send + Sync>]>);

    /// Puts the earlier parts back when it is dropped.
    #[derive(Debug)]
    pub struct Entered(Option<Parts>);

    impl Parts {
        /// Takes one value of each type.
        pub fn new(parts: Vec<Box<dyn Any + Send + Sync>>) -> Self {
            Self(parts.into())
        }

        /// Makes these the parts that are found on this thread.
        pub fn enter(&self) -> Entered {
            Entered(CURRENT.replace(Some(self.clone())))
        }
    }

    impl Drop for Entered {
        fn drop(&mut self) {
            drop(CURRENT.replace(self.0.take()));
        }
    }

    pub(super) fn find<T: Any + Clone>() -> Option<T> {
        let look = |current: &RefCell<Option<Parts>>| {
            let current = current.borrow();
            current
                .as_ref()?
                .0
                .iter()
                .find_map(|part| part.downcast_ref().cloned())
        };
        CURRENT.try_with(look).ok()?
    }
}
