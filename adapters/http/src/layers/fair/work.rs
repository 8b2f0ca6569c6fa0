//! Finds a request's cost, priority and deadline.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use tidegate_core::BoxError;
use tidegate_core::admission::{Priority, Work};

use crate::problem::Problem;

pub(super) type Describe = Arc<dyn Fn(&Parts) -> Result<Work, Problem> + Send + Sync>;

pub(super) fn from_headers(headers: &HeaderMap) -> Result<Work, Problem> {
    let priorities = [Priority::High, Priority::Normal, Priority::Low];
    let priority = |text: &str| {
        priorities
            .into_iter()
            .find(|it| it.label().eq_ignore_ascii_case(text))
    };
    let mut work = Work::new();
    if let Some(priority) = read(headers, "x-priority", "high, normal or low", priority)? {
        work = work.priority(priority);
    }
    let range = "a whole number from 0 to 4294967295";
    if let Some(cost) = read(headers, "x-cost", range, |text| text.parse().ok())? {
        work = work.cost(cost);
    }
    let unit = "a whole number of milliseconds";
    if let Some(millis) = read(headers, "x-deadline-ms", unit, |text| text.parse().ok())? {
        work = work.deadline(Duration::from_millis(millis));
    }
    Ok(work)
}

/// A function that only reads the request can fail only through the client's fault.
pub(super) fn misread(error: BoxError) -> Problem {
    Problem::inside(&*error).unwrap_or_else(|| bad_work(error))
}

fn read<T>(
    headers: &HeaderMap,
    name: &'static str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, Problem> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => (value.to_str().ok().and_then(parse).map(Some))
            .ok_or_else(|| bad_work(format_args!("the {name} header must be {expected}"))),
        (Some(_), Some(_)) => Err(bad_work(format_args!("the {name} header is repeated"))),
    }
}

fn bad_work(why: impl Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_work", why)
}
