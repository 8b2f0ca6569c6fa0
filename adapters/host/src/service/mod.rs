//! One builder that ties signals, services, servers and flush hooks into a process that stops on
//! time.

mod awake;
mod blocking;
mod builder;
mod drive;
mod effects;
mod exit;
mod flush;
mod health;
mod hook;
mod need;
mod operating;
mod outside;
mod pid_file;
mod pools;
mod probe;
mod reload;
mod report;
mod run;
mod server;
mod serving;
mod shortcuts;
mod signals;
pub(crate) mod status;
mod systemd;
#[cfg(unix)]
mod upgrade;

pub use builder::Service;
pub use health::{Health, NotReady};
pub use hook::{Flush, FlushStage, Hook};
pub use need::Need;
pub use probe::Probe;
pub use report::{
    AbandonedReport, HookOutcome, HookReport, Report, ShutdownOutcome, Timings, Trigger,
};
pub use server::{Server, ServerContext};
pub use serving::Serving;
pub use signals::StopSignal;
pub use status::{
    EffectStatus, FileStatus, JournalStatus, Observer, PoolStatus, ShutdownStatus, Status,
};

use crate::lock;
