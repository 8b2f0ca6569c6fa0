//! Everything that is known of one request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tidegate_core::__private::{Lender, log, set_tenant};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::{Lifecycle, OwnedGuard};
use tidegate_core::runtime::Panic;
use tidegate_core::scope::{Scope, Tenant};
use tidegate_core::time::Instant;
use tidegate_host::__private::show_pool;

use super::allowance::Claim;
use super::lending;
use super::origin::Origin;
use super::permits::{Permits, Stage, State};
use super::pool::Pool;
use super::upload::Upload;
use super::usage::RequestOutcome;
use super::waits::Side;
use crate::answer::{Asked, Format, Provisional};
use crate::lock;
use crate::problem::Problem;

/// Only the layers' futures and bodies keep it alive. When the last lets go the request ends: its
/// permits are free, then it is reported, and then its guard is released.
pub(crate) struct RequestState {
    pub(crate) asked: Asked,
    pub(crate) upload: Option<Arc<Upload>>,
    pub(crate) scope: Scope,
    pub(super) permits: OnceLock<Arc<Permits>>,
    progress: Mutex<Progress>,
    /// Whether `progress` has ever been changed. Most requests then never lock it.
    has_progress: AtomicBool,
    /// Whether the response has been handed over in full.
    whole: AtomicBool,
    session: OnceLock<Arc<Session>>,
    /// `None` under a fair layer alone.
    admitted: Option<(Arc<Origin>, OwnedGuard)>,
}

#[derive(Default)]
struct Progress {
    ended_by_close: bool,
    stream: Option<StreamKind>,
    /// Why the rest of the request's body was not delivered.
    upload_failure: Option<Problem>,
    format: Option<Format>,
}

/// What the handler has said of its event stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamKind {
    Finite,
    Endless,
}

/// What outlives a request whose connection was upgraded.
pub(crate) struct Session {
    pub(super) claims: Mutex<Vec<Claim>>,
    _guard: Option<OwnedGuard>,
}

impl RequestState {
    pub(super) fn new(
        asked: Asked,
        scope: Scope,
        upload: Option<Arc<Upload>>,
        admitted: Option<(Arc<Origin>, OwnedGuard)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            asked,
            upload,
            scope,
            permits: OnceLock::new(),
            progress: Mutex::default(),
            has_progress: AtomicBool::new(false),
            whole: AtomicBool::new(false),
            session: OnceLock::new(),
            admitted,
        })
    }

    pub(super) fn origin(&self) -> Option<&Arc<Origin>> {
        self.admitted.as_ref().map(|(origin, _)| origin)
    }

    pub(crate) fn lifecycle(&self) -> Option<&Lifecycle> {
        self.origin().map(|origin| &origin.lifecycle)
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.origin()
            .is_some_and(|origin| origin.lifecycle.is_abandoned())
    }

    pub(super) fn follow_up(&self) -> Option<OwnedGuard> {
        self.admitted.as_ref().map(|(_, guard)| guard.follow_up())
    }

    /// Tells the service's status whom the request is for.
    pub(crate) fn name_tenant(&self, tenant: &Tenant) {
        self.admitted
            .iter()
            .for_each(|(_, guard)| set_tenant(guard, tenant));
    }

    /// Has the service's status show `pool`.
    pub(crate) fn show(&self, pool: &Pool) {
        if let Some(context) = self.origin().and_then(|origin| origin.context.as_ref()) {
            pool.shown
                .get_or_init(|| show_pool(context, &pool.admission));
        }
    }

    /// The upgraded connection, which is in flight for as long as this is kept.
    pub(crate) fn session(&self) -> Arc<Session> {
        let begin = || Session {
            claims: Mutex::default(),
            _guard: self.follow_up(),
        };
        self.session.get_or_init(|| Arc::new(begin())).clone()
    }

    pub(crate) fn declare_stream(&self, kind: StreamKind) {
        self.note(|progress| progress.stream = Some(kind));
    }

    pub(super) fn stream(&self) -> Option<StreamKind> {
        self.noted(|progress| progress.stream)
    }

    pub(crate) fn note_ended_by_close(&self) {
        self.note(|progress| progress.ended_by_close = true);
    }

    pub(super) fn note_whole(&self) {
        self.whole.store(true, Ordering::Release);
    }

    pub(super) fn note_upload_failure(&self, problem: Problem) {
        self.note(|progress| progress.upload_failure = Some(problem));
    }

    fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut lock(&self.progress));
        self.has_progress.store(true, Ordering::Release);
    }

    fn noted<R: Default>(&self, read: impl FnOnce(&mut Progress) -> R) -> R {
        match self.has_progress.load(Ordering::Acquire) {
            true => read(&mut lock(&self.progress)),
            false => R::default(),
        }
    }

    /// How the request would end if it ended now.
    pub(super) fn outcome(&self) -> RequestOutcome {
        if self.is_abandoned() {
            RequestOutcome::Abandoned
        } else if self.whole.load(Ordering::Acquire) && !self.noted(|it| it.ended_by_close) {
            RequestOutcome::Completed
        } else {
            RequestOutcome::Cancelled
        }
    }

    pub(crate) fn set_format(&self, format: Format) {
        self.note(|progress| progress.format = Some(format));
    }

    fn format(&self) -> Option<Format> {
        let own = self.noted(|progress| progress.format.clone());
        own.or_else(|| self.origin()?.format.clone())
    }

    pub(crate) fn answer(&self, problem: Problem) -> Response<Bytes> {
        self.asked.answer(problem, self.format().as_ref())
    }

    /// What to send in place of an error response that was written knowing less than is known here.
    pub(crate) fn amend<B>(&self, response: &mut Response<B>) -> Option<Response<Bytes>> {
        if response.status().as_u16() < 400 {
            return None;
        }
        let provisional = response.extensions_mut().remove::<Provisional>();
        let upload_failure = self.noted(|progress| progress.upload_failure.take());
        let differs = || !self.asked.is_plain() || self.format().is_some();
        let problem = upload_failure.or(provisional.filter(|_| differs()).map(|it| it.0))?;
        let mut amended = self.answer(problem);
        let mut headers = std::mem::take(response.headers_mut());
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
        headers.extend(std::mem::take(amended.headers_mut()));
        *amended.headers_mut() = headers;
        let mut extensions = std::mem::take(response.extensions_mut());
        extensions.extend(std::mem::take(amended.extensions_mut()));
        *amended.extensions_mut() = extensions;
        Some(amended)
    }

    /// The request can do no more on `side` until its client does. It fails if the request has had
    /// to give up its permits for good.
    pub(super) fn wait_on_client(&self, side: Side, cx: &Context<'_>) -> Result<(), Problem> {
        self.begin_wait(side, cx, |state| state.waits.begin(side, state.now()))
    }

    /// A stream of messages has had none since `since`.
    pub(super) fn wait_for_message(&self, since: Instant, cx: &Context<'_>) -> Result<(), Problem> {
        self.begin_wait(Side::Download, cx, |state| state.waits.fall_silent(since))
    }

    fn begin_wait(
        &self,
        side: Side,
        cx: &Context<'_>,
        begin: impl FnOnce(&mut State),
    ) -> Result<(), Problem> {
        let Some(permits) = self.permits.get() else {
            return Ok(());
        };
        let needs_lender = permits.timed(|state| {
            if let Stage::Failed(problem) = &state.stage {
                return Err(problem.clone());
            }
            begin(state);
            state.gate(side, cx);
            Ok(state.alert_lender())
        })?;
        if needs_lender {
            let runtime = self.origin().map(|origin| &origin.runtime);
            lending::start(permits.clone(), self.upload.clone(), runtime);
        }
        Ok(())
    }

    /// Ends a wait on `side`, and then waits for any permit that was lent during it.
    pub(super) fn poll_proceed(&self, side: Side, cx: &Context<'_>) -> Poll<Result<(), Problem>> {
        let permits = self.permits.get();
        permits.map_or(Poll::Ready(Ok(())), |permits| {
            permits.poll_proceed(side, cx)
        })
    }

    /// Ends a wait on `side`, and leaves a lent permit lent.
    pub(super) fn go_on_as_it_is(&self, side: Side) {
        if let Some(permits) = self.permits.get() {
            permits.timed(|state| state.waits.end(side, state.now()));
        }
    }

    /// Ends a wait on `side` that will have no sequel.
    pub(super) fn stop_waiting(&self, side: Side) {
        if let Some(permits) = self.permits.get() {
            permits.timed(|state| state.stop_waiting(side));
        }
    }
}

/// For a dispatch that waits for the journal in an upgrade.
impl Lender for RequestState {
    fn lend(&self, cx: &Context<'_>) {
        let _resuming_meets_the_same_failure =
            self.begin_wait(Side::Download, cx, |state| state.waits.stand_aside());
    }

    fn poll_resume(&self, cx: &Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_proceed(Side::Download, cx).map_err(Into::into)
    }

    fn cancel(&self) {
        self.stop_waiting(Side::Download);
    }
}

impl Drop for RequestState {
    fn drop(&mut self) {
        let Some(permits) = self.permits.get() else {
            return;
        };
        for (callback, usage) in permits.end(self.outcome()) {
            if let Err(panic) = Panic::catch(|| callback(usage)) {
                log!(ERROR, "the end-of-request callback {panic}");
            }
        }
    }
}
