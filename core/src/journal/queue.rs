//! The queue in front of the engine, and who takes turns at it.
//!
//! A turn takes every waiting request and commits them as one batch, so the requests that arrive during one sync
//! share the next. A blocking store's turns are taken by the commit thread, or by a `*_blocking` caller that finds
//! that thread asleep and saves the hand-over. Any other store's are taken by whoever queues a request.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::task::{Poll, Waker};
#[cfg(not(loom))]
pub(super) use {crate::runtime::block_on, std::thread};

#[cfg(loom)]
pub(super) use loom::{future::block_on, thread};

use super::engine::Engine;
use super::finish::Finish;
use super::request::{Answer, Job, Request, job};
use super::{JournalError, Recovery, Store};
use crate::fencing::{AttemptKey, Broker};
use crate::runtime::Panic;
use crate::storage::Growable;
use crate::sync::{HasWaiters, Lock, Mutex, Waiters, keep_waker, until, wake_all};

/// A group takes no further request once it is this heavy.
const GROUP_BYTES: usize = 1 << 20;
const CLOSED: u8 = 0;

/// How the caller of a request is going to wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Async,
    Blocking,
}

/// Locks are taken in the order of the fields.
pub(super) struct Shared {
    /// `None` once closed.
    engine: Mutex<Option<Engine>>,
    queue: Mutex<Queue>,
    /// The environments that this process holds.
    pub(super) broker: Mutex<Broker<Growable>>,
    pub(super) recovery: Recovery,
    commit_thread: Option<thread::ThreadId>,
    limit: usize,
}

struct Queue {
    jobs: VecDeque<Box<dyn Job>>,
    closing: bool,
    closed: Option<Result<(), JournalError>>,
    waiters: Waiters<Growable>,
    /// The commit thread, while it is asleep.
    sleeper: Option<Waker>,
    /// A blocking caller is taking a turn, and will wake the commit thread afterwards if there is need.
    led: bool,
    /// That caller left background work behind.
    nudged: bool,
    /// How the close is to end each attempt that is in somebody's hands with no effect or reconciler running.
    at_rest: BTreeMap<AttemptKey, Finish>,
    /// Effects and reconcilers that are running.
    effects: usize,
    /// A closed store whose lock must outlive those effects, because a successor takes it as proof that they are over.
    lingering: Option<Box<dyn Store>>,
}

impl HasWaiters for Queue {
    type Storage = Growable;

    fn waiters(&mut self) -> &mut Waiters<Growable> {
        &mut self.waiters
    }
}

impl Queue {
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    Idle,
    /// A compaction is due or under way.
    Background,
    Closed,
}

impl Shared {
    pub(super) fn new(
        engine: Engine,
        recovery: Recovery,
        limit: usize,
        commit_thread: Option<thread::ThreadId>,
    ) -> Arc<Self> {
        let queue = Queue {
            jobs: VecDeque::new(),
            closing: false,
            closed: None,
            waiters: Waiters::new(),
            sleeper: None,
            led: false,
            nudged: false,
            at_rest: BTreeMap::new(),
            effects: 0,
            lingering: None,
        };
        Arc::new(Self {
            engine: Mutex::new(Some(engine)),
            queue: Mutex::new(queue),
            broker: Mutex::new(Broker::new()),
            recovery,
            commit_thread,
            limit,
        })
    }

    /// Queues `request`. It is carried out whether or not the answer is awaited.
    pub(super) fn submit<R: Request>(
        self: &Arc<Self>,
        request: R,
        wait: Wait,
    ) -> Result<Answer<R>, JournalError> {
        let ends = request.ends();
        let (job, answer) = job(request);
        let (lead, sleeper) = self.queue.with(|queue| {
            if queue.closing {
                return Err(JournalError::Closed);
            }
            if !R::FOLLOW_UP && queue.jobs.len() >= self.limit {
                return Err(JournalError::QueueFull { limit: self.limit });
            }
            let lead = wait == Wait::Blocking && queue.sleeper.is_some() && !queue.led;
            queue.led |= lead;
            queue.jobs.push_back(job);
            for attempt in &ends {
                queue.at_rest.remove(attempt);
            }
            Ok((lead, queue.sleeper_to_wake()))
        })?;
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        } else if lead || self.commit_thread.is_none() {
            self.turn(lead);
        }
        Ok(answer)
    }

    pub(super) async fn call<R: Request>(
        self: &Arc<Self>,
        request: R,
        wait: Wait,
    ) -> Result<R::Output, JournalError> {
        self.submit(request, wait)?.await
    }

    /// The commit thread's whole life.
    pub(super) fn serve(self: &Arc<Self>) {
        let mut after = After::Idle;
        while after != After::Closed {
            if after == After::Idle {
                block_on(self.work());
            }
            after = self.turn(false);
        }
    }

    /// Where there is no commit thread, does its background work here and now.
    pub(super) fn run_background(self: &Arc<Self>) {
        while self.commit_thread.is_none() && self.turn(false) == After::Background {}
    }

    /// Refuses further requests, and closes the store after those already queued. Returns whether this call began it.
    pub(super) fn begin_close(self: &Arc<Self>) -> bool {
        let (was_closing, sleeper) = self.queue.with(|queue| {
            (
                core::mem::replace(&mut queue.closing, true),
                queue.sleeper_to_wake(),
            )
        });
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
        while self.commit_thread.is_none() && self.turn(false) != After::Closed {}
        !was_closing
    }

    pub(super) async fn closed(&self) -> Result<(), JournalError> {
        until(&self.queue, CLOSED, |queue| queue.closed.clone())
            .await
            .unwrap_or(Err(JournalError::Closed))
    }

    pub(super) fn is_commit_thread(&self) -> bool {
        self.commit_thread == Some(thread::current().id())
    }

    pub(super) fn leave_to_the_close(&self, attempt: AttemptKey, at_close: Finish) {
        self.queue
            .with(|queue| queue.at_rest.insert(attempt, at_close));
    }

    /// Either this lets the effect start, or the close records that it never did.
    pub(super) fn start_effect(&self, attempt: AttemptKey) -> Result<(), JournalError> {
        self.queue.with(|queue| {
            if queue.closing {
                return Err(JournalError::Closed);
            }
            queue.at_rest.remove(&attempt);
            queue.effects += 1;
            Ok(())
        })
    }

    pub(super) fn effect_ended(&self) {
        drop(self.queue.with(|queue| {
            queue.effects -= 1;
            queue.lingering.take_if(|_| queue.effects == 0)
        }));
    }

    fn work(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            let (poll, _stale_waker) = self.queue.with(|queue| {
                if queue.has_work() {
                    queue.nudged = false;
                    (Poll::Ready(()), queue.sleeper.take())
                } else {
                    (Poll::Pending, keep_waker(&mut queue.sleeper, cx.waker()))
                }
            });
            poll
        })
    }

    fn turn(self: &Arc<Self>, lead: bool) -> After {
        let mut group = Vec::new();
        let mut notices = Vec::new();
        let after = self.engine.with(|slot| {
            let Some(engine) = slot else {
                return After::Closed;
            };
            let closing = self.take_group(&mut group) && !lead;
            let more_owed = engine.serve(&mut group, self, closing);
            if !lead && !closing {
                engine.compact_a_little();
            }
            let last = closing && !more_owed && self.queue.with(|queue| queue.at_rest.is_empty());
            if !last {
                notices = core::mem::take(&mut engine.notices);
                return if engine.wants_compaction() {
                    After::Background
                } else {
                    After::Idle
                };
            }
            if let Some(engine) = slot.take() {
                let (result, store);
                (result, store, notices) = engine.close();
                self.release(store);
                self.queue.with(|queue| queue.closed = Some(result));
            }
            After::Closed
        });
        if lead {
            let sleeper = self.queue.with(|queue| {
                queue.led = false;
                queue.nudged |= after == After::Background;
                queue.sleeper_to_wake()
            });
            sleeper.into_iter().for_each(Waker::wake);
        }
        // A waker that panics must not cost the other callers their answers.
        for job in group {
            drop(Panic::catch(|| job.deliver()));
        }
        for (sender, result) in notices {
            drop(Panic::catch(|| sender.send(result)));
        }
        if after == After::Closed {
            wake_all(&self.queue, CLOSED);
        }
        after
    }

    /// Returns whether the journal is closing and these are the last requests in its queue.
    fn take_group(&self, group: &mut Vec<Box<dyn Job>>) -> bool {
        self.queue.with(|queue| {
            if queue.closing {
                let at_rest = core::mem::take(&mut queue.at_rest).into_values();
                queue.jobs.extend(at_rest.map(|finish| job(finish).0));
            }
            group.reserve(queue.jobs.len().min(GROUP_BYTES / 256));
            let mut weight = 0;
            while let Some(job) = queue.jobs.pop_front() {
                weight += job.weight();
                let full = weight >= GROUP_BYTES || job.ends_group();
                group.push(job);
                if full {
                    break;
                }
            }
            queue.closing && queue.jobs.is_empty()
        })
    }

    fn release(&self, store: Box<dyn Store>) {
        let store = self.queue.with(|queue| {
            let linger = queue.effects > 0 && self.recovery.is_exclusive();
            if linger {
                queue.lingering.replace(store)
            } else {
                Some(store)
            }
        });
        drop(Panic::catch(|| drop(store)));
    }
}
