//! What a simulation went through, or the promise that it found broken.

use std::fmt;
use std::ops::AddAssign;

use tidegate::test::__private::DiskFault;

macro_rules! tally {
    ($($field:ident: $what:literal,)+) => {
        /// What the simulation went through.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Tally {
            $(#[doc = concat!("The number of ", $what, ".")] pub $field: u64,)+
        }

        impl AddAssign for Tally {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)+
            }
        }

        impl fmt::Display for Tally {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                $(writeln!(f, "{:>10}  {}", self.$field, $what)?;)+
                Ok(())
            }
        }
    };
}

tally! {
    runs: "tellings of a story",
    crashes: "crashes, by a kill or a loss of power",
    torn_tails: "torn tails set aside",
    reconciled: "unknown attempts settled",
    late_landings: "effects that landed after their sender had gone",
    failed_compactions: "compactions that failed while the journal went on",
    indexed: "tellings that ended with actions in the index",
    migrations: "tellings that began in format version 1",
    recoveries: "failures that a journal recovered from by itself",
    late_outcomes: "outcomes recorded by an owner that had been replaced",
    ran_twice: "second runs after an operator's wrong word, each reported",
}

/// A broken promise, and how to get there again.
#[derive(Debug)]
pub struct Breach {
    pub(super) seed: u64,
    pub(super) fault: Option<(usize, DiskFault)>,
    pub(super) what: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Some((step, fault)) => write!(
                f,
                "seed {}, {fault:?} at step {step}: {}",
                self.seed, self.what
            ),
            None => write!(f, "seed {}, with no fault: {}", self.seed, self.what),
        }
    }
}

impl std::error::Error for Breach {}

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

pub(super) use ensure;
