//! What SIGHUP sets off: watched files are read again, and then the program's hooks run.

use std::sync::{Arc, Mutex};

use futures_lite::future::Boxed;
use tidegate_core::__private::{Chain, catch_panic, log};
use tidegate_core::BoxError;
use tidegate_core::runtime::Spawner;

use super::lock;
use super::server::ServerContext;

type Start = Box<dyn FnMut() -> Boxed<Result<(), BoxError>> + Send>;

pub(super) struct ReloadHook {
    name: String,
    context: ServerContext,
    start: Mutex<Start>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: bool,
    /// The latest reload that no run has begun for.
    due: Option<Reread>,
}

impl ReloadHook {
    pub(super) fn new(name: &str, context: ServerContext, start: Start) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            context,
            start: Mutex::new(start),
            state: Mutex::default(),
        })
    }

    /// Runs the hook after `files`. Requests that come while it runs are met by one more run.
    pub(super) fn request(self: &Arc<Self>, files: Reread) {
        let mut state = lock(&self.state);
        state.due = Some(files);
        if !std::mem::replace(&mut state.running, true) {
            drop(state);
            self.context
                .runtime()
                .spawn_isolated(Box::pin(self.clone().run()));
        }
    }

    async fn run(self: Arc<Self>) {
        while let Some(files) = self.next() {
            files.wait();
            let Ok(guard) = self.context.lifecycle().admit_owned() else {
                continue;
            };
            let _guard = guard.named(
                self.context.scope(),
                format_args!("reload hook {}", self.name),
            );
            let started = lock(&self.start)();
            let ended = catch_panic(started).await;
            if let Err(error) = ended.unwrap_or_else(|panic| Err(panic.into())) {
                log!(
                    WARN,
                    hook = self.name,
                    error = Chain(&*error),
                    "a reload hook failed"
                );
            }
        }
    }

    fn next(&self) -> Option<Reread> {
        let mut state = lock(&self.state);
        state.running = state.due.is_some();
        state.due.take()
    }
}

#[cfg(feature = "watch")]
pub(super) use crate::stable::Reread;

#[cfg(not(feature = "watch"))]
#[derive(Clone)]
pub(super) struct Reread;

#[cfg(not(feature = "watch"))]
impl Reread {
    pub(super) fn everything() -> Self {
        Self
    }

    fn wait(&self) {}
}
