//! A handler that is not dropped in the middle of an effect.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tidegate_core::__private::{Shield, catch_panic, lending};
use tidegate_core::runtime::{BoxTask, Spawner, Threads};

use super::owner::{Cut, Owner};
use super::state::RequestState;

/// A layer's future for one request. If it is dropped while a dispatched effect is running in it,
/// it goes on in a task, with the request's guard and permits, until that effect's outcome is
/// recorded.
pub(crate) struct Shielded<F> {
    /// Boxed, so that it can move once it has been polled.
    work: Option<Pin<Box<F>>>,
    /// Set in the outermost layer. After `work`, so that the guard outlasts whatever the handler
    /// does when it is dropped.
    pub(crate) owner: Option<Owner>,
    state: Option<Arc<RequestState>>,
    shield: Shield,
    /// Chosen where `F` is known to be `Send`, which `Drop` cannot ask for.
    go_on: fn(&mut Self),
}

impl<F: Future> Shielded<F> {
    pub(crate) fn new(work: F, state: Arc<RequestState>, owner: Option<Owner>) -> Self
    where
        F: Send + 'static,
    {
        Self {
            work: Some(Box::pin(work)),
            owner,
            state: Some(state),
            shield: Shield::default(),
            go_on: Self::go_on,
        }
    }

    /// Polls the work, under its owner if it has one. Once that gives a result, the work is
    /// dropped.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<F::Output, Cut>> {
        let (Some(work), shield) = (&mut self.work, &mut self.shield) else {
            return Poll::Pending;
        };
        let lender = || Some(Arc::downgrade(self.state.as_ref()?) as _);
        let mut poll =
            |cx: &mut Context<'_>| lending(lender, || shield.watch(|| work.as_mut().poll(cx)));
        let ended = std::task::ready!(match &mut self.owner {
            Some(owner) => owner.poll(cx, |_, cx| poll(cx)),
            None => poll(cx).map(Ok),
        });
        (self.work, self.state) = (None, None);
        Poll::Ready(ended)
    }

    fn go_on(&mut self)
    where
        F: Send + 'static,
    {
        let (Some(mut work), Some(state)) = (self.work.take(), self.state.take()) else {
            return;
        };
        let (owner, mut shield) = (self.owner.take(), std::mem::take(&mut self.shield));
        let runtime = state.origin().map(|origin| origin.runtime.clone());
        let task: BoxTask = Box::pin(async move {
            let _nobody_is_listening =
                catch_panic(async { drop(shield.outlast(&state.scope, work.as_mut()).await) })
                    .await;
            drop(work);
            drop((state, owner));
        });
        // A fair layer alone is given no runtime. A handler that was running under tokio needs it
        // still, and any other runs on any thread.
        match (runtime, tokio::runtime::Handle::try_current()) {
            (Some(runtime), _) => runtime.spawn_detached(task),
            (None, Ok(tokio)) => drop(tokio.spawn(task)),
            (None, Err(_)) => Threads.spawn_detached(task),
        }
    }
}

impl<F> Drop for Shielded<F> {
    fn drop(&mut self) {
        if self.shield.is_up()
            && self
                .state
                .as_ref()
                .is_some_and(|state| !state.is_abandoned())
        {
            (self.go_on)(self);
        }
    }
}
