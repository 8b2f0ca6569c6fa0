//! Finds whose request it is.

use std::fmt::Display;
use std::sync::Arc;

use futures_lite::future::Boxed;
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use tidegate_core::__private::sources;
use tidegate_core::BoxError;
use tidegate_core::scope::{InvalidTenant, Tenant};

use crate::problem::Problem;

type Find<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

#[derive(Clone)]
pub(super) enum Identify {
    Now(Find<Result<Tenant, Problem>>),
    Later(Find<Boxed<Result<Tenant, Problem>>>),
}

pub(super) fn from_header(headers: &HeaderMap, name: &HeaderName) -> Result<Tenant, Problem> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (Some(value), None) => Tenant::new(&String::from_utf8_lossy(value.as_bytes()))
            .map_err(|error| bad_tenant(format_args!("the {name} header: {error}"))),
        (Some(_), Some(_)) => Err(bad_tenant(format_args!("the {name} header is repeated"))),
        (None, _) => Err(Problem::new(
            StatusCode::BAD_REQUEST,
            "missing_tenant",
            format_args!("the {name} header is missing"),
        )),
    }
}

/// A function that only reads the request can fail only through the client's fault.
pub(super) fn misread(error: BoxError) -> Problem {
    Problem::inside(&*error).unwrap_or_else(|| bad_tenant(error))
}

/// A look-up can also fail through ours, and its error may tell of what is behind the server.
pub(super) fn not_found(error: BoxError) -> Problem {
    let invalid = sources(&*error).find_map(|error| error.downcast_ref::<InvalidTenant>());
    invalid.map_or_else(|| Problem::of_error(&*error), bad_tenant)
}

fn bad_tenant(why: impl Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_tenant", why)
}
