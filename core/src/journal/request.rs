//! One caller's part in a group commit, and the way its answer gets back.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::draft::Draft;
use super::engine::Engine;
use super::oneshot::{Receiver, Sender, channel};
use super::queue::Shared;
use super::{Ack, JournalError, Violation};
use crate::fencing::AttemptKey;

/// Work for the engine, in two halves either side of a commit.
pub(super) trait Request: Send + 'static {
    type Staged: Send;
    type Output: Send;

    /// Whether it continues work that was admitted earlier, so that a full queue must not refuse it.
    const FOLLOW_UP: bool = false;
    /// Whether later requests must see its whole result, and so wait for the next batch.
    const ENDS_GROUP: bool = false;

    /// The bytes of names, notes, receipts or encoded events that it carries.
    fn payload_len(&self) -> usize {
        0
    }

    /// The attempts that it ends, which the close then need not.
    fn ends(&self) -> Vec<AttemptKey> {
        Vec::new()
    }

    /// Decides, and writes to the draft. It is called again if another writer moves the tail first.
    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError>;

    /// Runs once the draft is committed.
    fn finish(&self, staged: Self::Staged, done: Done<'_>) -> Result<Self::Output, JournalError>;

    /// Runs instead if the store was out of reach.
    fn interrupted(&self, _engine: &mut Engine) {}
}

/// What a request can use after its commit.
pub(super) struct Done<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) shared: &'a Arc<Shared>,
    pub(super) ack: Ack,
}

/// A request of any type, with somewhere to put its answer.
pub(super) trait Job: Send {
    /// At least as many bytes as it can add to a batch.
    fn weight(&self) -> usize;
    fn ends_group(&self) -> bool;
    fn stage(&mut self, draft: &mut Draft<'_>);
    fn finish(&mut self, done: Done<'_>);
    fn fail(&mut self, error: &JournalError, engine: Option<&mut Engine>);
    /// Wakes the caller, and may drop the answer, so no lock may be held.
    fn deliver(self: Box<Self>);
}

pub(super) type Answer<R> = Receiver<Result<<R as Request>::Output, JournalError>>;

pub(super) fn job<R: Request>(request: R) -> (Box<dyn Job>, Answer<R>) {
    let (sender, receiver) = channel();
    (
        Box::new(Pending {
            request,
            staged: None,
            answer: None,
            sender,
        }),
        receiver,
    )
}

struct Pending<R: Request> {
    request: R,
    staged: Option<Result<R::Staged, JournalError>>,
    answer: Option<Result<R::Output, JournalError>>,
    sender: Sender<Result<R::Output, JournalError>>,
}

impl<R: Request> Job for Pending<R> {
    fn weight(&self) -> usize {
        256 + self.request.payload_len()
    }

    fn ends_group(&self) -> bool {
        R::ENDS_GROUP
    }

    fn stage(&mut self, draft: &mut Draft<'_>) {
        self.staged = Some(self.request.stage(draft));
    }

    fn finish(&mut self, done: Done<'_>) {
        self.answer = self.staged.take().map(|staged| match staged {
            Ok(staged) => self.request.finish(staged, done),
            Err(JournalError::TailMoved { expected, .. }) => Err(JournalError::TailMoved {
                expected,
                actual: done.ack.position,
            }),
            Err(error) => {
                if let JournalError::Refused(refusal @ Violation::Contradiction { .. }) = &error {
                    done.engine.contradicted(refusal);
                }
                Err(error)
            }
        });
    }

    fn fail(&mut self, error: &JournalError, engine: Option<&mut Engine>) {
        if let Some(engine) = engine {
            self.request.interrupted(engine);
        }
        self.answer.get_or_insert_with(|| Err(error.clone()));
    }

    fn deliver(self: Box<Self>) {
        self.sender
            .send(self.answer.unwrap_or(Err(JournalError::Closed)));
    }
}
