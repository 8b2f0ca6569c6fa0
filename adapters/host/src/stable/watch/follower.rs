//! Follows files through their changes, and reads them when they have settled.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, mem};

use tidegate_core::__private::{Chain, log};
use tidegate_core::Digest;
use tidegate_core::stable::{Activity, Comparison, Quiescence, Reading};
use tidegate_core::time::Instant;

use super::events::Events;
use super::held::Churn;
use super::inbox::{Inbox, now};
use super::route::Route;
use super::writers::Writers;
use crate::stable::options::MIN_RETRY;
use crate::stable::passes::Pass;
use crate::stable::stamp::Stamp;
use crate::stable::{FileError, FileErrorKind, FileOptions, SpecialFile};

/// The longest that a settling file goes without a look.
const MAX_RETRY: Duration = Duration::from_millis(100);

/// How many bytes a periodic check may compare, on average. Larger files skip checks in proportion.
const BYTES_PER_CHECK: u64 = 1 << 20;

/// After a read that came to nothing, the follower rests this many times as long as it took.
const REST_FACTOR: u32 = 4;

/// Settling for this much longer than the quiet period is logged.
const LONG_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    pub(super) options: FileOptions,
    /// As the caller gave them, for errors.
    pub(super) names: Vec<PathBuf>,
    pub(super) inbox: Arc<Inbox>,
    /// Why there are no events, for as long as there are none.
    pub(super) events_error: Option<Arc<io::Error>>,
    files: Vec<File>,
    comparison: Comparison,
    events: Option<Events>,
    /// What the files held when they last settled: `None` if anything has happened since.
    settled_on: Option<Finding>,
    /// How many bytes' worth of checks must pass before the contents are compared again.
    compare_after: u64,
    delay: Delay,
    churn: Churn,
}

/// How long the files have been settling, as far as the log is concerned.
#[derive(Clone, Copy)]
enum Delay {
    None,
    Since(Instant),
    Logged,
}

struct File {
    /// Absolute, so that a change of working directory does not move it.
    path: PathBuf,
    route: Option<Route>,
    writers: Writers,
}

impl File {
    fn writing_process(&mut self) -> Option<u32> {
        let end = &self.route.as_ref()?.end;
        let identity = Stamp::of(&fs::metadata(end).ok()?).identity;
        self.writers.any(end, identity);
        self.writers.process()
    }
}

/// The contents of every file, read together.
pub(super) struct Contents {
    pub(super) readings: Vec<Reading<Vec<u8>>>,
    pub(super) digest: Digest,
}

impl Contents {
    pub(super) fn of(readings: Vec<Reading<Vec<u8>>>) -> Self {
        let digest = match &readings[..] {
            [only] => only.digest(),
            several => {
                let digests = several.iter().flat_map(|one| *one.digest().as_bytes());
                Digest::of(&digests.collect::<Vec<u8>>())
            }
        };
        Self { readings, digest }
    }
}

#[derive(PartialEq)]
enum Finding {
    Contents(Digest),
    Failure(String),
}

pub(super) enum Turn {
    /// Nothing has happened since the files last settled.
    Unchanged,
    /// They have settled again, perhaps on the same contents.
    Settled(Result<Contents, FileError>),
    /// They are still being replaced, and these contents were whole a moment ago.
    Passing(Contents, Settling),
    Settling(Settling),
}

pub(super) struct Settling {
    /// The index of a file that has not settled.
    pub(super) file: usize,
    pub(super) cause: Cause,
    pub(super) next_turn: Instant,
}

pub(super) enum Cause {
    Changing,
    OpenWriter,
    /// It is locked or unstable.
    Refused(FileError),
}

impl Follower {
    pub(super) fn new(names: Vec<PathBuf>, options: FileOptions) -> Result<Self, FileError> {
        let comparison = options
            .checked_for_watching()
            .map_err(|error| FileError::of_set(&names, FileErrorKind::Setting(error)))?;
        let file = |name: &PathBuf| match std::path::absolute(name) {
            Ok(path) => Ok(File {
                path,
                route: None,
                writers: Writers::default(),
            }),
            Err(error) => Err(FileError::new(name, FileErrorKind::Unreadable(error))),
        };
        let inbox = Arc::new(Inbox::new(names.len(), &options));
        let events = options.watch.file_events;
        Ok(Self {
            files: names.iter().map(file).collect::<Result<_, _>>()?,
            events: events.then(|| Events::new(Arc::clone(&inbox))),
            events_error: None,
            settled_on: None,
            compare_after: 0,
            delay: Delay::None,
            churn: Churn::default(),
            comparison,
            inbox,
            names,
            options,
        })
    }

    /// Looks at the files once, and reads them if that is due.
    pub(super) fn turn(&mut self) -> Turn {
        let turn = match self.try_turn() {
            Ok(turn) => {
                self.churn = Churn::default();
                turn
            }
            Err(settling) => {
                self.forget();
                match self.follow_churn(&settling) {
                    Some(readings) => Turn::Passing(Contents::of(readings), settling),
                    None => Turn::Settling(settling),
                }
            }
        };
        self.log_delay(&turn);
        turn
    }

    /// Makes the next turn read the files, whether or not they have changed.
    pub(super) fn forget(&mut self) {
        self.settled_on = None;
    }

    /// Gives a whole version of files that keep being replaced, if one is due.
    fn follow_churn(&mut self, settling: &Settling) -> Option<Vec<Reading<Vec<u8>>>> {
        let edited_at = self
            .inbox
            .lock()
            .files
            .iter()
            .filter_map(|file| file.edited_at)
            .max();
        if !matches!(settling.cause, Cause::Changing) {
            self.churn = Churn::default();
            return None;
        }
        let stamps = self.stamps();
        let paths: Vec<_> = self.files.iter().map(|file| &*file.path).collect();
        self.churn.turn(&paths, &stamps, edited_at, &self.options)
    }

    /// Says once in each long spell of settling what is being waited for.
    fn log_delay(&mut self, turn: &Turn) {
        let long = self.options.quiet_period + LONG_DELAY;
        self.delay = match (turn, self.delay) {
            (Turn::Unchanged | Turn::Settled(_) | Turn::Passing(..), _) => Delay::None,
            (Turn::Settling(_), Delay::None) => Delay::Since(now()),
            (Turn::Settling(settling), Delay::Since(began)) if now() - began >= long => {
                let path = &self.names[settling.file];
                match &settling.cause {
                    Cause::OpenWriter => {
                        let limit = self.options.watch.open_writer_limit;
                        match self.files[settling.file].writing_process() {
                            Some(pid) => log!(
                                INFO,
                                path = path,
                                pid = pid,
                                limit = limit,
                                "waiting for a writer to close the file"
                            ),
                            None => log!(
                                INFO,
                                path = path,
                                limit = limit,
                                "waiting for a writer to close the file"
                            ),
                        }
                    }
                    Cause::Changing => {
                        log!(INFO, path = path, "waiting for the file to stop changing");
                    }
                    Cause::Refused(error) => {
                        log!(
                            INFO,
                            path = path,
                            error = Chain(error),
                            "waiting to read the file"
                        );
                    }
                }
                Delay::Logged
            }
            (Turn::Settling(_), delay) => delay,
        };
    }

    fn try_turn(&mut self) -> Result<Turn, Settling> {
        let mut state = self.inbox.lock();
        let (disturbed, rewatch) = (
            mem::take(&mut state.disturbed),
            mem::take(&mut state.rewatch),
        );
        drop(state);
        let rerouted = self.follow_routes(rewatch)?;
        let before = self.stamps();
        if self.observe(&before)? || disturbed || rerouted {
            self.settled_on = None;
        }

        if self.settled_on.is_some() {
            self.compare_after = self.compare_after.saturating_sub(BYTES_PER_CHECK);
            if self.compare_after > 0 {
                return Ok(Turn::Unchanged);
            }
        }
        let began = now();
        self.read_settled(&before).map_err(|mut settling| {
            let rest = (now() - began).saturating_mul(REST_FACTOR);
            settling.next_turn = settling.next_turn.max(now() + rest);
            settling
        })
    }

    /// Reads files that have settled on the stamps `before`, if they stay so throughout.
    fn read_settled(&mut self, before: &[Option<Stamp>]) -> Result<Turn, Settling> {
        // Before the read: a writer that closed after it may have added to what was read.
        if self.settled_on.is_none() && self.options.watch.writer_search {
            self.find_writers(before)?;
        }
        let contents = match self.read() {
            Err((file, error)) if error.is_unsettled() => {
                return Err(self.retry(file, Cause::Refused(error)));
            }
            contents => contents.map_err(|(_, error)| error),
        };
        if self.settled_on.is_none()
            && let Some(events) = &self.events
        {
            events.catch_up();
        }
        if self.observe(&self.stamps())? || self.inbox.lock().disturbed {
            return Err(self.retry(0, Cause::Changing));
        }

        let (finding, size) = match &contents {
            Ok(Contents { readings, digest }) => {
                let sizes = readings.iter().map(|reading| reading.bytes().len() as u64);
                (Finding::Contents(*digest), sizes.sum())
            }
            Err(error) => (Finding::Failure(error.to_string()), 0),
        };
        self.compare_after = size;
        match &self.settled_on {
            Some(known) if *known == finding => Ok(Turn::Unchanged),
            // Only the contents show this change, and it must settle like any other.
            Some(_) => {
                for file in &mut self.inbox.lock().files {
                    file.settler.record(now(), Activity::Touched);
                }
                Err(self.retry(0, Cause::Changing))
            }
            None => {
                self.settled_on = Some(finding);
                Ok(Turn::Settled(contents))
            }
        }
    }

    /// Moves the watches to where the paths lead now, and returns whether that has changed.
    fn follow_routes(&mut self, rewatch: bool) -> Result<bool, Settling> {
        let mut rerouted = false;
        for (index, file) in self.files.iter_mut().enumerate() {
            let route = Route::resolve(&file.path);
            if file.route.as_ref() != Some(&route) {
                rerouted = true;
                let tracked = &mut self.inbox.lock().files[index];
                // A link's new target is written just before the swap, and those events can come
                // after it. A finished write is then no sign of a file that changes in place.
                if !matches!(tracked.settler.quiescence(now()), Quiescence::Open { .. }) {
                    tracked.edited_at = None;
                }
                tracked.route = route.clone();
                if file.route.replace(route).is_some() {
                    tracked.settler.record(now(), Activity::Replaced);
                }
            }
        }
        let due = rerouted || rewatch || self.events_error.is_some();
        let Some(events) = self.events.as_mut().filter(|_| due) else {
            return Ok(rerouted);
        };

        let routes = self.files.iter().flat_map(|file| &file.route);
        let watched = events.watch(&routes.collect::<Vec<_>>());
        let vanished = matches!(watched, Ok(false));
        self.events_error = watched.err().map(Arc::new);

        // A change made before the watches were in place has sent no event.
        let moved = |file: &File| file.route != Some(Route::resolve(&file.path));
        match self.files.iter().position(moved).or(vanished.then_some(0)) {
            Some(file) => {
                self.inbox.lock().rewatch = true;
                Err(self.retry(file, Cause::Changing))
            }
            None => Ok(rerouted),
        }
    }

    fn stamps(&self) -> Vec<Option<Stamp>> {
        let stamp = |file: &File| Some(Stamp::of(&fs::metadata(&file.path).ok()?));
        self.files.iter().map(stamp).collect()
    }

    /// Shows each settler its file's stamp. If all have settled, returns whether any stamp is new.
    fn observe(&self, stamps: &[Option<Stamp>]) -> Result<bool, Settling> {
        let mut state = self.inbox.lock();
        let (mut changed, mut latest) = (false, None);
        for (index, (file, stamp)) in state.files.iter_mut().zip(stamps).enumerate() {
            let (age, now) = (stamp.map_or(Duration::ZERO, |stamp| stamp.age()), now());
            changed |= file.settler.observe(now, *stamp, age);
            let quiescence = file.settler.quiescence(now);
            let Some(until) = quiescence.settles_at() else {
                continue;
            };
            let open = matches!(quiescence, Quiescence::Open { .. });
            latest = latest.max(Some((until, open, index)));
        }
        let Some((until, open, file)) = latest else {
            return Ok(changed);
        };
        let cause = if open {
            Cause::OpenWriter
        } else {
            Cause::Changing
        };
        let mut settling = self.retry(file, cause);
        settling.next_turn = settling.next_turn.min(until);
        Err(settling)
    }

    fn find_writers(&mut self, stamps: &[Option<Stamp>]) -> Result<(), Settling> {
        let mut files = self.files.iter_mut().zip(stamps).enumerate();
        let open = files.position(|(index, (file, stamp))| {
            let recent = self.inbox.lock().files[index]
                .settler
                .may_have_writer(now());
            match (&file.route, stamp) {
                (Some(route), Some(stamp)) if recent => {
                    file.writers.any(&route.end, stamp.identity)
                }
                _ => false,
            }
        });
        open.map_or(Ok(()), |file| Err(self.retry(file, Cause::OpenWriter)))
    }

    fn read(&self) -> Result<Contents, (usize, FileError)> {
        let blame = |index: usize| move |kind| (index, FileError::new(&self.names[index], kind));
        // First, so that no file is read in vain and no FIFO or device is ever opened.
        for (index, file) in self.files.iter().enumerate() {
            let metadata = fs::metadata(&file.path).map_err(FileErrorKind::Unreadable);
            let regular = metadata.and_then(|metadata| SpecialFile::refuse(&metadata));
            regular.map_err(blame(index))?;
        }
        let files = self.files.iter().enumerate();
        let readings = files
            .map(|(index, file)| self.read_one(&file.path).map_err(blame(index)))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Contents::of(readings))
    }

    fn read_one(&self, path: &Path) -> Result<Reading<Vec<u8>>, FileErrorKind> {
        Pass::open(path, &self.options)?
            .read_until_agreed(path, &self.options, self.comparison.clone())?
            .reading
    }

    fn retry(&self, file: usize, cause: Cause) -> Settling {
        Settling {
            file,
            cause,
            next_turn: now() + self.options.quiet_period.clamp(MIN_RETRY, MAX_RETRY),
        }
    }
}

/// These look inside, since from outside the search for writers would cover for broken events.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::thread;

    use super::*;

    fn settled(path: &Path, options: FileOptions) -> Follower {
        fs::write(path, "old").unwrap();
        let options = options.quiet_period(Duration::ZERO);
        let options = options.open_writer_limit(Duration::MAX);
        let mut follower = Follower::new(vec![path.into()], options).unwrap();
        // A process that another test is starting may hold the file for a moment.
        eventually(|| matches!(follower.turn(), Turn::Settled(Ok(_))));
        follower
    }

    #[track_caller]
    fn eventually(mut holds: impl FnMut() -> bool) {
        let deadline = now() + Duration::from_secs(60);
        while !holds() {
            assert!(now() < deadline);
            thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn events_hold_a_file_from_its_first_write_to_its_close() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let follower = settled(&path, FileOptions::new());
        let quiescence = || follower.inbox.lock().files[0].settler.quiescence(now());

        let mut writer = fs::File::options().append(true).open(&path).unwrap();
        writer.write_all(b"half").unwrap();
        eventually(|| matches!(quiescence(), Quiescence::Open { .. }));
        drop(writer);
        eventually(|| quiescence() == Quiescence::Settled);
    }

    #[test]
    fn readers_and_neighbours_give_the_loader_nothing_to_wake_for() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut follower = settled(&path, FileOptions::new());
        eventually(|| matches!(follower.turn(), Turn::Unchanged));
        let has_news = || {
            follower.events.as_ref().unwrap().catch_up();
            follower.inbox.lock().has_news()
        };

        for _ in 0..100 {
            fs::read(&path).unwrap();
            fs::write(folder.path().join("file.log"), "line").unwrap();
            assert!(!has_news());
        }
        fs::write(&path, "new").unwrap();
        assert!(has_news());
    }

    #[test]
    fn endless_losses_of_events_do_not_hold_a_change_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let options = FileOptions::new().file_events(false);
        let mut follower = Follower::new(vec![path.clone()], options).unwrap();
        for text in ["new", "newer"] {
            fs::write(&path, text).unwrap();
            eventually(|| {
                follower.inbox.record_loss();
                matches!(follower.turn(), Turn::Settled(Ok(new)) if new.digest == Digest::of(text.as_bytes()))
            });
        }
    }

    #[test]
    fn a_writer_known_only_from_events_is_respected_even_if_later_ones_are_lost() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("file");
        let mut follower = settled(&path, FileOptions::new().file_events(false));

        follower.inbox.record(&path, Activity::Written);
        follower.inbox.record_loss();
        for _ in 0..3 {
            let turn = follower.turn();
            assert!(matches!(
                turn,
                Turn::Settling(Settling {
                    cause: Cause::OpenWriter,
                    ..
                })
            ));
        }
        follower.inbox.record(&path, Activity::Closed);
        assert!(matches!(follower.turn(), Turn::Settled(Ok(_))));
        assert!(matches!(follower.turn(), Turn::Unchanged));
    }
}
