//! The options of a TCP socket.

use std::time::Duration;

use super::keyword::Keyword;
use super::values::Values;
use crate::error::ConfigError;

/// `None` leaves the system's default.
#[derive(Clone, Copy)]
pub(crate) struct Tcp {
    pub(crate) keepalives: bool,
    pub(crate) idle: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) count: Option<u32>,
    pub(crate) user_timeout: Option<Duration>,
}

impl Tcp {
    pub(super) fn of(values: &Values) -> Result<Self, ConfigError> {
        let positive = |keyword, what| -> Result<Option<u32>, ConfigError> {
            let number = values.integer(keyword, what)?.filter(|number| *number > 0);
            Ok(number.map(i32::unsigned_abs))
        };
        let seconds = |number: u32| Duration::from_secs(number.into());
        Ok(Self {
            keepalives: values.integer(Keyword::Keepalives, "a number")? != Some(0),
            idle: positive(Keyword::KeepalivesIdle, "a number of seconds")?.map(seconds),
            interval: positive(Keyword::KeepalivesInterval, "a number of seconds")?.map(seconds),
            count: positive(Keyword::KeepalivesCount, "a number")?,
            user_timeout: positive(Keyword::TcpUserTimeout, "a number of milliseconds")?
                .map(|number| Duration::from_millis(number.into())),
        })
    }
}
