//! One caller's part in a group commit, and the way its answer gets back.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::journal::backend::{Condition, Reply};
use crate::journal::engine::{Draft, Engine};
use crate::journal::values::{Ack, JournalError};

/// Work for the engine, in two halves either side of a commit.
pub(in crate::journal) trait Request: Send + 'static {
    type Staged: Send;
    type Output: Send;

    /// Whether it continues work that was admitted earlier, so that a full queue must not refuse
    /// it.
    const FOLLOW_UP: bool = false;
    /// Whether its second half must not see the work of later requests, which wait for the next
    /// batch.
    const ENDS_GROUP: bool = false;

    /// The bytes of names, notes, receipts or encoded events that it carries.
    fn payload_len(&self) -> usize {
        0
    }

    /// Decides, and writes to the draft. It is called again if another writer moves the tail first.
    fn stage(&self, draft: &mut Draft<'_>) -> Result<Self::Staged, JournalError>;

    /// Runs once the draft is committed.
    fn finish(
        &self,
        staged: Self::Staged,
        done: &mut Done<'_>,
    ) -> Result<Self::Output, JournalError>;

    /// Runs instead if the commit failed.
    fn fail(
        &self,
        _staged: Self::Staged,
        error: JournalError,
    ) -> Result<Self::Output, JournalError> {
        Err(error)
    }
}

/// What a request can use after its commit.
pub(in crate::journal) struct Done<'a> {
    pub(in crate::journal) engine: &'a mut Engine,
    pub(in crate::journal) condition: &'a Condition,
    pub(in crate::journal) ack: Ack,
    /// The callers that wait for a compaction, each with its number.
    pub(in crate::journal) compactions: &'a mut Vec<(u64, Reply<()>)>,
}

/// A request of any type, with somewhere to put its answer.
pub(super) trait Job: Send {
    /// About as many bytes as it can add to a batch.
    fn weight(&self) -> usize;
    fn ends_group(&self) -> bool;
    fn stage(&mut self, draft: &mut Draft<'_>);
    fn finish(&mut self, done: &mut Done<'_>);
    fn fail(&mut self, error: &JournalError);
    /// Calls the reply, so no lock may be held.
    fn deliver(self: Box<Self>);
}

pub(super) fn job<R: Request>(request: R, reply: Reply<R::Output>) -> Box<dyn Job> {
    Box::new(Pending {
        request,
        staged: None,
        answer: Err(JournalError::Closed),
        reply,
    })
}

struct Pending<R: Request> {
    request: R,
    staged: Option<Result<R::Staged, JournalError>>,
    answer: Result<R::Output, JournalError>,
    reply: Reply<R::Output>,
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

    fn finish(&mut self, done: &mut Done<'_>) {
        if let Some(staged) = self.staged.take() {
            let staged = done.engine.checked(staged);
            self.answer = staged.and_then(|staged| self.request.finish(staged, done));
        }
    }

    fn fail(&mut self, error: &JournalError) {
        self.answer = match self.staged.take() {
            Some(Ok(staged)) => self.request.fail(staged, error.clone()),
            _ => Err(error.clone()),
        };
    }

    fn deliver(self: Box<Self>) {
        (self.reply)(self.answer);
    }
}
