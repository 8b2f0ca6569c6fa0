//! Group commit.
//!
//! A turn takes every waiting request and commits them as one batch, so the requests that arrive
//! during one sync share the next. A blocking store's turns are taken by the commit thread, or by a
//! `*_blocking` caller that finds that thread asleep and saves the hand-over. Any other store's are
//! taken by whoever queues a request.
//!
//! A turn puts its answers in an outbox before it lets go of the engine, and one thread at a time
//! empties that. So replies are made in the order of the commits, and under no lock.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::mem;
use core::task::{Poll, Waker};
#[cfg(not(loom))]
pub(in crate::journal) use {crate::runtime::block_on, std::thread};

#[cfg(loom)]
pub(in crate::journal) use loom::{future::block_on, thread};

use super::job::{Done, Job, Request, job};
use crate::fencing::Token;
use crate::journal::backend::{Condition, Reply, Wait, WallClock};
use crate::journal::engine::Engine;
use crate::journal::model::View;
use crate::journal::store::Store;
use crate::journal::values::JournalError;
use crate::runtime::Panic;
use crate::sync::{Lock, Mutex, keep_waker};

/// A group takes no further request once it is this heavy.
const GROUP_BYTES: usize = 1 << 20;

type Retry = Arc<dyn Fn() + Send + Sync>;

/// Locks are taken in the order of the fields.
pub(in crate::journal) struct Queue {
    /// `None` once closed.
    driven: Mutex<Option<Driven>>,
    state: Mutex<State>,
    pub(in crate::journal) condition: Arc<Condition>,
    pub(in crate::journal) clock: WallClock,
    commit_thread: Option<thread::ThreadId>,
    limit: usize,
}

struct Driven {
    engine: Engine,
    compactions: Vec<(u64, Reply<()>)>,
    was_troubled: bool,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn Job>>,
    outbox: VecDeque<Delivery>,
    delivering: bool,
    closing: bool,
    on_closed: Option<Reply<()>>,
    /// A closed store, until it may give up its lock.
    closed_store: Option<Box<dyn Store>>,
    retry: Option<Retry>,
    /// The commit thread, while it is asleep.
    sleeper: Option<Waker>,
    /// A blocking caller is taking a turn, and will wake the commit thread afterwards if there is
    /// need.
    led: bool,
    /// That caller left background work behind.
    nudged: bool,
}

enum Delivery {
    Group(Vec<Box<dyn Job>>),
    Reply(Reply<()>, Result<(), JournalError>),
    Retry(Retry),
}

impl State {
    fn has_work(&self) -> bool {
        !self.led && (self.nudged || self.closing || !self.jobs.is_empty())
    }

    fn sleeper_to_wake(&mut self) -> Option<Waker> {
        if self.has_work() {
            self.sleeper.take()
        } else {
            None
        }
    }
}

/// Who takes a turn, and why.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Ordinary,
    /// A blocking caller, in place of the commit thread.
    Led,
    /// The commit thread, to see whether a failing store is well again.
    Probe,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    Idle,
    /// A compaction is due or under way.
    Background,
    Troubled,
    Closed,
}

impl Queue {
    pub(in crate::journal) fn new(
        engine: Engine,
        clock: WallClock,
        limit: usize,
        commit_thread: Option<thread::ThreadId>,
    ) -> Self {
        Self {
            driven: Mutex::new(Some(Driven {
                engine,
                compactions: Vec::new(),
                was_troubled: false,
            })),
            state: Mutex::new(State::default()),
            condition: Arc::new(Condition::new()),
            clock,
            commit_thread,
            limit,
        }
    }

    pub(in crate::journal) fn submit<R: Request>(
        &self,
        request: R,
        wait: Wait,
        reply: Reply<R::Output>,
    ) {
        let mut job = job(request, reply);
        let queued = self.state.with(|state| {
            if state.closing {
                return Err(job);
            }
            if !R::FOLLOW_UP && state.jobs.len() >= self.limit {
                job.fail(&JournalError::QueueFull { limit: self.limit });
                return Err(job);
            }
            let lead = wait == Wait::Blocking && state.sleeper.is_some() && !state.led;
            state.led |= lead;
            state.jobs.push_back(job);
            Ok((lead, state.sleeper_to_wake()))
        });
        match queued {
            Err(refused) => refused.deliver(),
            Ok((_, Some(sleeper))) => sleeper.wake(),
            Ok((true, None)) => _ = self.turn(Turn::Led),
            Ok((false, None)) if self.commit_thread.is_none() => _ = self.turn(Turn::Ordinary),
            Ok((false, None)) => {}
        }
    }

    /// The commit thread's whole life.
    pub(in crate::journal) fn serve(&self) {
        let mut after = After::Idle;
        loop {
            after = self.turn(match after {
                After::Closed => return,
                After::Background => Turn::Ordinary,
                #[cfg(not(loom))]
                After::Troubled => {
                    let pause = core::time::Duration::from_millis(250);
                    let woken = crate::runtime::block_on_timeout(pause, self.work());
                    woken.map_or(Turn::Probe, |()| Turn::Ordinary)
                }
                _ => {
                    block_on(self.work());
                    Turn::Ordinary
                }
            });
        }
    }

    /// Where there is no commit thread, does its background work here and now.
    pub(in crate::journal) fn run_background(&self) {
        while self.commit_thread.is_none() && self.turn(Turn::Ordinary) == After::Background {}
    }

    /// Whether a thread other than this one does the commits.
    pub(in crate::journal) fn commits_elsewhere(&self) -> bool {
        self.commit_thread
            .is_some_and(|id| id != thread::current().id())
    }

    pub(in crate::journal) fn set_retry(&self, retry: Retry) {
        self.state.with(|state| state.retry = Some(retry));
    }

    pub(in crate::journal) fn begin_close(&self, reply: Reply<()>) {
        let sleeper = self.state.with(|state| {
            (state.closing, state.on_closed) = (true, Some(reply));
            state.sleeper_to_wake()
        });
        sleeper.into_iter().for_each(Waker::wake);
        while self.commit_thread.is_none() && self.turn(Turn::Ordinary) != After::Closed {}
    }

    pub(in crate::journal) fn drop_store(&self) {
        let store = self.state.with(|state| state.closed_store.take());
        drop(Panic::catch(|| drop(store)));
    }

    pub(super) fn is_closing(&self) -> bool {
        self.state.with(|state| state.closing)
    }

    pub(super) fn with_engine(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<(), JournalError>,
    ) -> Result<(), JournalError> {
        (self.driven).with(|driven| work(&mut driven.as_mut().ok_or(JournalError::Closed)?.engine))
    }

    /// Ends a journal that never got its store. What is queued is answered that it has closed.
    pub(super) fn close_unused(&self) {
        drop(self.driven.with(Option::take));
        self.state.with(|state| {
            let (group, on_closed) = (state.jobs.drain(..).collect(), state.on_closed.take());
            state.outbox.push_back(Delivery::Group(group));
            (state.outbox).extend(on_closed.map(|reply| Delivery::Reply(reply, Ok(()))));
        });
        self.empty_outbox();
    }

    fn work(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            let (poll, _stale_waker) = self.state.with(|state| {
                if state.has_work() {
                    state.nudged = false;
                    (Poll::Ready(()), state.sleeper.take())
                } else {
                    (Poll::Pending, keep_waker(&mut state.sleeper, cx.waker()))
                }
            });
            poll
        })
    }

    fn turn(&self, turn: Turn) -> After {
        let after = self.driven.with(|slot| {
            let Some(driven) = slot else {
                return After::Closed;
            };
            let (mut group, last) = self.take_group();
            if !group.is_empty() || turn == Turn::Probe {
                self.commit(driven, &mut group);
            }
            let mut deliveries = Vec::new();
            // A caller that leads does only its own part, and leaves the rest to the commit thread.
            let closes = last && turn != Turn::Led;
            if turn != Turn::Led && !closes {
                self.compact_a_little(driven, &mut deliveries);
            }
            let trouble = driven.engine.trouble();
            let (troubled, was_troubled) = (trouble.is_some(), driven.was_troubled);
            if troubled || was_troubled {
                self.condition.set_trouble(trouble);
            }
            driven.was_troubled = troubled;
            let after = match driven.engine.wants_compaction() {
                _ if closes => After::Closed,
                true => After::Background,
                false if troubled => After::Troubled,
                false => After::Idle,
            };
            if let Some(driven) = slot.take_if(|_| closes) {
                self.close_store(driven, &mut deliveries);
            }
            self.state.with(|state| {
                state.outbox.push_back(Delivery::Group(group));
                state.outbox.extend(deliveries);
                if !troubled && was_troubled || turn == Turn::Probe {
                    state
                        .outbox
                        .extend(state.retry.clone().map(Delivery::Retry));
                }
            });
            after
        });
        if turn == Turn::Led {
            let sleeper = self.state.with(|state| {
                state.led = false;
                state.nudged |= after != After::Idle;
                state.sleeper_to_wake()
            });
            sleeper.into_iter().for_each(Waker::wake);
        }
        self.empty_outbox();
        after
    }

    /// Also says whether the journal is closing and these are the last requests in its queue.
    fn take_group(&self) -> (Vec<Box<dyn Job>>, bool) {
        self.state.with(|state| {
            let mut group = Vec::with_capacity(state.jobs.len().min(GROUP_BYTES / 256));
            let mut weight = 0;
            while let Some(job) = state.jobs.pop_front() {
                weight += job.weight();
                let full = weight >= GROUP_BYTES || job.ends_group();
                group.push(job);
                if full {
                    break;
                }
            }
            (group, state.closing && state.jobs.is_empty())
        })
    }

    /// Commits a group as one batch, and leaves each job holding its answer.
    fn commit(&self, driven: &mut Driven, group: &mut [Box<dyn Job>]) {
        let Driven {
            engine,
            compactions,
            ..
        } = driven;
        let committed = engine.commit(self.clock.now(), &mut |draft| {
            group.iter_mut().for_each(|job| job.stage(draft));
        });
        self.end_overtaken_holds(engine);
        match committed {
            Ok(ack) => {
                let mut done = Done {
                    engine,
                    condition: &self.condition,
                    ack,
                    compactions,
                };
                group.iter_mut().for_each(|job| job.finish(&mut done));
            }
            Err(error) => group.iter_mut().for_each(|job| job.fail(&error)),
        }
    }

    /// Tells the broker of the claims and closes that the engine has read or written.
    fn end_overtaken_holds(&self, engine: &mut Engine) {
        let fold = &mut engine.fold;
        for environment in fold.touched.drain() {
            let Some(tenure) = fold.ladder.tenure(environment) else {
                continue;
            };
            self.condition.change_broker(|broker| {
                broker.observe(Token::new(environment, tenure.epoch));
                if !tenure.open {
                    let _unknown_here = broker.close(environment);
                }
            });
        }
    }

    fn compact_a_little(&self, driven: &mut Driven, deliveries: &mut Vec<Delivery>) {
        if driven.engine.wants_compaction()
            && let Some((ended, result)) = driven.engine.compact_a_little(self.clock.now())
        {
            let waiting = driven
                .compactions
                .extract_if(.., |(number, _)| *number <= ended);
            deliveries.extend(waiting.map(|(_, reply)| Delivery::Reply(reply, result.clone())));
        }
    }

    fn close_store(&self, driven: Driven, deliveries: &mut Vec<Delivery>) {
        let (result, store) = driven.engine.close();
        let on_closed = self.state.with(|state| {
            state.closed_store = Some(store);
            state.on_closed.take()
        });
        let waiting = driven.compactions.into_iter();
        deliveries
            .extend(waiting.map(|(_, reply)| Delivery::Reply(reply, Err(JournalError::Closed))));
        deliveries.extend(on_closed.map(|reply| Delivery::Reply(reply, result)));
    }

    fn empty_outbox(&self) {
        let mut is_mine = false;
        while let Some(delivery) = self.state.with(|state| {
            if !mem::replace(&mut is_mine, true) && state.delivering {
                return None;
            }
            let next = state.outbox.pop_front();
            state.delivering = next.is_some();
            next
        }) {
            // A waker that panics must not cost the other callers their answers.
            match delivery {
                Delivery::Group(group) => group
                    .into_iter()
                    .for_each(|job| drop(Panic::catch(|| job.deliver()))),
                Delivery::Reply(reply, result) => drop(Panic::catch(|| reply(result))),
                Delivery::Retry(retry) => drop(Panic::catch(|| retry())),
            }
        }
    }
}
