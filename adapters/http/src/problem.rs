//! A refusal or a failure, as a value.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{self, Display};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tidegate_core::__private::{Chain, Class, debug_as_sentence, log, sources};
use tidegate_core::SettingValue;
use tidegate_core::admission::{PoolError, Refusal, Tenant};
use tidegate_core::scope::StepError;

use crate::rate_limit;

/// Why a request is refused or has failed: a status, a stable label, a message for the client and
/// the limit that was reached.
///
/// A response that tidegate writes for one has it in its extensions. Return one from a tenant
/// lookup, or pass one to [`error_response`](crate::error_response), to answer with a status of
/// your own.
///
/// ```
/// # use http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
/// # use tidegate_http::{Problem, error_response};
/// let problem = Problem::new(StatusCode::UNAUTHORIZED, "bad_key", "the API key is not known")
///     .with_header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
/// assert_eq!(error_response(problem).status(), 401);
/// ```
#[derive(Clone)]
pub struct Problem(Box<Details>);

#[derive(Clone)]
struct Details {
    status: StatusCode,
    label: Cow<'static, str>,
    message: String,
    limit: Option<SettingValue>,
    headers: HeaderMap,
    /// How long to wait, if another try may succeed.
    retry_after: Option<Duration>,
}

impl Problem {
    /// The client is shown both `label` and `message`.
    pub fn new(
        status: StatusCode,
        label: impl Into<Cow<'static, str>>,
        message: impl Display,
    ) -> Self {
        Self(Box::new(Details {
            status,
            label: label.into(),
            message: message.to_string(),
            limit: None,
            headers: HeaderMap::new(),
            retry_after: matches!(
                status,
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
            )
            .then_some(Duration::from_secs(1)),
        }))
    }

    /// Adds a header to its response.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.append(name, value);
        self
    }

    /// Tells the client to wait at least this long. It is rounded up to whole seconds, and made at
    /// random up to a quarter or 1 s longer, so that clients do not return together.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after = Some(rate_limit::spread(wait));
        self
    }

    /// Its HTTP status.
    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// A stable name for its cause, such as `tenant_at_capacity`.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    /// A sentence for the client.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The limit that was reached, if one was.
    pub fn limit(&self) -> Option<SettingValue> {
        self.0.limit
    }

    /// How long the client should wait, if another try may succeed.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    pub(crate) fn unavailable(label: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, label, message)
    }

    pub(crate) fn too_many(label: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, label, message)
    }

    pub(crate) fn closed() -> Self {
        Self::unavailable("closed", "the server is shutting down")
    }

    pub(crate) fn abandoned() -> Self {
        let why = "the request was abandoned at the shutdown deadline";
        Self::unavailable("abandoned", why)
    }

    /// The details belong in the log, not with the client.
    pub(crate) fn internal() -> Self {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Self::new(status, "internal", "the request failed inside the server")
    }

    /// Tells the client to try again, whatever the status.
    pub(crate) fn passing(mut self) -> Self {
        self.0.retry_after.get_or_insert(Duration::from_secs(1));
        self
    }

    pub(crate) fn count_limit(mut self, count: impl TryInto<u64>) -> Self {
        self.0.limit = count.try_into().ok().map(SettingValue::Count);
        self
    }

    pub(crate) fn time_limit(mut self, time: Duration) -> Self {
        self.0.limit = Some(SettingValue::Time(time));
        self
    }

    pub(crate) fn of_refusal(refusal: &Refusal<Tenant>) -> Self {
        let problem = Self::unavailable(refusal.label(), refusal);
        match *refusal {
            Refusal::TenantAtCapacity { limit, .. } => {
                Self::too_many(refusal.label(), refusal).count_limit(limit)
            }
            Refusal::QueueFull { limit }
            | Refusal::Displaced { limit }
            | Refusal::Overloaded { limit } => problem.count_limit(limit),
            Refusal::TimedOut { limit } | Refusal::TooLate { limit } => problem.time_limit(limit),
            Refusal::OverQuota { retry_after } => {
                Self::too_many(refusal.label(), refusal).with_retry_after(retry_after)
            }
            Refusal::CostTooHigh { limit, .. } => {
                Self::new(StatusCode::BAD_REQUEST, refusal.label(), refusal).count_limit(limit)
            }
            _ => problem,
        }
    }

    /// What a client is told of `error`, whose own text goes to the log.
    pub(crate) fn of_error(error: &(dyn Error + 'static)) -> Self {
        match Self::recognise(error) {
            Some(problem) => {
                log!(DEBUG, error = Chain(error), "a request was not served");
                let step = sources(error).find_map(|error| error.downcast_ref::<StepError>());
                let pause = step
                    .and_then(StepError::least_pause)
                    .filter(|_| problem.retry_after().is_some());
                pause.into_iter().fold(problem, Self::with_retry_after)
            }
            None => {
                log!(ERROR, error = Chain(error), "a request failed");
                Self::internal()
            }
        }
    }

    /// Logs an error that it is too late to answer. One that holds the error type `OfClient`, or
    /// that would have been a refusal, is no fault of the program's.
    pub(crate) fn log<OfClient: Error + 'static>(what: &str, error: &(dyn Error + 'static)) {
        if sources(error).any(|error| error.is::<OfClient>()) || Self::recognise(error).is_some() {
            log!(DEBUG, error = Chain(error), "{what}");
        } else {
            log!(ERROR, error = Chain(error), "{what}");
        }
    }

    /// The problem that `error` is or holds.
    pub(crate) fn inside(error: &(dyn Error + 'static)) -> Option<Self> {
        let details = sources(error).find_map(|error| error.downcast_ref::<Details>())?;
        Some(Self(Box::new(details.clone())))
    }

    fn recognise(error: &(dyn Error + 'static)) -> Option<Self> {
        const NEED_IS_DOWN: &str = "something that the request needs is down";
        if let Some(problem) = Self::inside(error) {
            return Some(problem);
        }
        // What the program said of an error counts only if the error says nothing itself.
        let specific = |class: &Class| !matches!(class, Class::Transient | Class::Failed);
        let class = Class::all_of(error).find(specific).or(Class::of(error))?;
        let refusal = || {
            sources(error).find_map(|error| match error.downcast_ref() {
                Some(PoolError::Refused(refusal)) => Some(Self::of_refusal(refusal)),
                _ => error.downcast_ref().map(Self::of_refusal),
            })
        };
        let conflict = |label, why| Self::new(StatusCode::CONFLICT, label, why);
        Some(match class {
            Class::TenantAtCapacity => refusal().unwrap_or_else(|| {
                Self::too_many(
                    "tenant_at_capacity",
                    "the tenant has too many requests waiting",
                )
            }),
            Class::Refused(label @ "over_quota") => {
                refusal().unwrap_or_else(|| Self::too_many(label, "the quota is spent"))
            }
            Class::Refused(label) => {
                refusal().unwrap_or_else(|| Self::unavailable(label, "no permit could be had"))
            }
            Class::PoolClosed => Self::of_refusal(&Refusal::Closed),
            Class::Closed => Self::closed(),
            Class::Cancelled => {
                Self::unavailable("cancelled", "the request was cancelled inside the server")
            }
            Class::TimedOut => Self::unavailable("timed_out", "the request ran out of time"),
            Class::Transient | Class::Down => Self::unavailable("unavailable", NEED_IS_DOWN),
            Class::Fenced => Self::unavailable(
                "fenced",
                "this server has been replaced, or has lost its lease",
            ),
            Class::InProgress => conflict("in_progress", "the action is in progress"),
            Class::Unknown => conflict("unknown", "the action may or may not have been applied"),
            Class::Conflict => conflict(
                "conflict",
                "the action was dispatched before with a different payload or tenant",
            ),
            Class::TooLong => Self::new(
                StatusCode::BAD_REQUEST,
                "too_long",
                "the action's name or note is too long",
            ),
            Class::Rejected => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "rejected",
                "the action was refused for good",
            ),
            Class::NotApplied => Self::unavailable(
                "not_applied",
                "the action did not happen, and can be sent again",
            ),
            Class::Failed => return refusal(),
            Class::SignalRefused => return None,
        })
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl Error for Problem {
    /// Its status and label, which is how it is found inside a wrapper that hides its type.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

impl Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.label, self.status)
    }
}

impl Error for Details {}

debug_as_sentence!(chain: Problem, Details);
