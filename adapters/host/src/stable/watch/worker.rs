//! The watcher's thread, which gives the loader what has settled.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use tidegate_core::__private::{Chain, log};
use tidegate_core::runtime::{RuntimeHandle, Spawner};
use tidegate_core::time::Instant;

use super::follower::{Cause, Contents, Follower, Turn};
use super::inbox::now;
use super::loader::Loader;
use super::parser::Parser;
use super::{WatchState, Watcher, listing, reread};
use crate::stable::{FileError, FileErrorKind, FileOptions};

/// Makes the first load on this thread, and leaves the later ones to a new thread inside `runtime`.
pub(super) fn start<T: Send + Sync + 'static>(
    runtime: RuntimeHandle,
    names: Vec<PathBuf>,
    options: FileOptions,
    parser: Parser<T>,
) -> Result<Watcher<T>, FileError> {
    #[cfg(feature = "test-util")]
    if let Some(files) = tidegate_core::__private::ambient::find::<super::SimulatedFiles>() {
        return files.watch(&runtime, names, options, parser);
    }
    let mut follower = Follower::new(names.clone(), options.clone())?;
    let loader = Loader::new(
        names.clone(),
        options,
        parser,
        first_contents(&mut follower),
    )?;
    listing::register(&names, &loader.published);
    reread::register(&follower.inbox);
    let watcher = Watcher::new(Arc::clone(&loader.published), Arc::clone(&follower.inbox));
    let mut worker = Worker {
        follower,
        loader,
        warned: false,
    };
    worker.publish_events_error();
    thread::Builder::new()
        .name("tidegate-watch".into())
        .spawn(move || runtime.in_context(Box::new(|| worker.run())))
        .map_err(|error| FileError::of_set(&names, FileErrorKind::Unwatchable(error)))?;
    Ok(watcher)
}

fn first_contents(follower: &mut Follower) -> Result<Contents, FileError> {
    let began = now();
    let mut limit = follower.options.wait_limit();
    let with_writer = limit.saturating_add(follower.options.watch.open_writer_limit);
    loop {
        // From the start of the turn, so that a slow machine does not fail a file that is still.
        let waited = now() - began;
        let settling = match follower.turn() {
            Turn::Settled(contents) => return contents,
            Turn::Passing(contents, _) => {
                follower.inbox.interrupt();
                return Ok(contents);
            }
            Turn::Settling(settling) => settling,
            Turn::Unchanged => unreachable!("nothing has settled yet"),
        };
        match settling.cause {
            Cause::OpenWriter if waited <= with_writer => limit = with_writer,
            _ if waited <= limit => {}
            Cause::Refused(error) => return Err(error),
            Cause::Changing | Cause::OpenWriter => {
                let name = &follower.names[settling.file];
                return Err(FileError::new(name, FileErrorKind::StillChanging { limit }));
            }
        }
        follower.inbox.wait(settling.next_turn, false);
    }
}

struct Worker<T> {
    follower: Follower,
    loader: Loader<T>,
    warned: bool,
}

impl<T> Worker<T> {
    fn run(mut self) {
        let interval = self.follower.options.watch.check_interval;
        let (mut deadline, mut resting, mut rereads) = (now() + interval, true, 0);
        while self.follower.inbox.wait(deadline, resting) {
            self.loader.adopt_callbacks();
            let asked = self.follower.inbox.lock().rereads_asked;
            if asked > rereads || self.loader.retry.is_some_and(|(at, _)| at <= now()) {
                self.follower.forget();
            }
            let turn = self.follower.turn();
            self.publish_events_error();
            match turn {
                Turn::Settling(settling) => {
                    self.loader.published.set_state(WatchState::Settling);
                    (deadline, resting) = (settling.next_turn, false);
                    continue;
                }
                Turn::Passing(contents, settling) => {
                    self.loader.load(&contents);
                    (deadline, resting) = (settling.next_turn, false);
                    continue;
                }
                Turn::Settled(Ok(contents)) => self.loader.load(&contents),
                Turn::Settled(Err(error)) => self.loader.reject(error, None),
                Turn::Unchanged => {}
            }
            rereads = asked;
            self.follower.inbox.finish_reread(rereads);
            let retry_at = self.loader.retry.map_or(Instant::NEVER, |(at, _)| at);
            (deadline, resting) = (retry_at.min(now() + interval), true);
        }
    }

    fn publish_events_error(&mut self) {
        let error = self.follower.events_error.clone();
        if let Some(error) = &error
            && !std::mem::replace(&mut self.warned, true)
        {
            log!(
                WARN,
                paths = self.follower.names,
                error = Chain(&**error),
                check_interval = self.follower.options.watch.check_interval,
                "file events are unavailable; relying on the periodic check",
            );
        }
        self.loader.published.set_events_error(error);
    }
}
