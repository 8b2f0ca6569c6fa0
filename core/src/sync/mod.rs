//! Locks, atomics and parked wakers. Under `--cfg loom` they are loom's, so the models check the
//! shipped code.

#[cfg(feature = "std")]
mod first;
#[cfg(feature = "std")]
mod latch;
#[cfg(feature = "std")]
pub(crate) mod oneshot;
mod waiters;
#[cfg(feature = "std")]
mod watched;

#[cfg(feature = "std")]
pub(crate) use {first::first, latch::Latch, watched::Watched};

#[cfg(feature = "std")]
pub(crate) use waiters::Parked;
pub(crate) use waiters::{HasWaiters, Waiters, WakeBatch, keep_waker, until, wake_all};

#[cfg(all(feature = "std", not(loom)))]
pub(crate) use core::sync::atomic;
#[cfg(all(feature = "std", loom))]
pub(crate) use loom::sync::atomic;

/// A lock that is held for one closure, and so never across an await.
pub(crate) trait Lock {
    type Data;

    fn with<R>(&self, f: impl FnOnce(&mut Self::Data) -> R) -> R;
}

#[cfg(feature = "std")]
pub(crate) use mutex::Mutex;

#[cfg(feature = "std")]
mod mutex {
    #[cfg(loom)]
    use loom::sync::Mutex as Inner;
    #[cfg(not(loom))]
    use std::sync::Mutex as Inner;
    use std::sync::PoisonError;

    /// Ignores poisoning: whatever can panic under a lock runs before the state changes.
    #[derive(Debug, Default)]
    pub(crate) struct Mutex<T>(Inner<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(data: T) -> Self {
            Self(Inner::new(data))
        }

        #[inline]
        pub(crate) fn get_mut(&mut self) -> &mut T {
            self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
        }
    }

    impl<T> super::Lock for Mutex<T> {
        type Data = T;

        #[inline]
        fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
            f(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
        }
    }
}

#[cfg(all(feature = "critical-section", not(loom)))]
pub(crate) use critical::CriticalSection;

#[cfg(all(feature = "critical-section", not(loom)))]
mod critical {
    use core::cell::RefCell;

    /// A lock that an interrupt may take, and that needs no compare-and-swap.
    pub(crate) struct CriticalSection<T>(critical_section::Mutex<RefCell<T>>);

    impl<T> CriticalSection<T> {
        pub(crate) const fn new(data: T) -> Self {
            Self(critical_section::Mutex::new(RefCell::new(data)))
        }
    }

    impl<T> super::Lock for CriticalSection<T> {
        type Data = T;

        fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
            critical_section::with(|section| f(&mut self.0.borrow_ref_mut(section)))
        }
    }
}
