//! Services that start in order, restart when they fail, and stop in reverse.
//!
//! ```
//! # use std::time::Duration;
//! # use tidegate_core::{runtime::{Threads, block_on}, scope::Scope, supervisor::Supervisor};
//! let mut supervisor = Supervisor::new(Threads);
//! let db = supervisor.supervise("db", async |instance| {
//!     instance.ready("a connection pool")?;
//!     instance.stopping().await;
//!     Ok(())
//! });
//! let running = supervisor.start()?;
//!
//! let request = Scope::root(Threads);
//! assert_eq!(*db.wait_blocking(&request, Duration::from_secs(60))?, "a connection pool");
//! assert!(running.stop_blocking(Duration::from_secs(60)).abandoned.is_empty());
//! # Ok::<(), tidegate_core::BoxError>(())
//! ```

mod builder;
mod child;
mod children;
mod ending;
mod event;
mod graph;
mod handle;
mod instance;
mod monitor;
mod options;
mod periodic;
mod record;
mod restart;
mod running;
mod status;
mod stream;

pub use builder::Supervisor;
pub use children::Children;
pub use event::{Event, EventKind};
pub use graph::StartError;
pub use handle::{Halt, Supervised};
pub use instance::{Instance, on_thread};
pub use options::SuperviseOptions;
pub use record::{ServiceState, ServiceStatus};
pub use restart::Restart;
pub use running::{Running, StopReport};
pub use stream::Events;
