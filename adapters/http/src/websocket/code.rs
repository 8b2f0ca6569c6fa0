use std::fmt;

/// Why a server closes a WebSocket: a code that it may send.
///
/// ```
/// # use tidegate_http::websocket::CloseCode;
/// const ROOM_FULL: CloseCode = CloseCode::new(4001).unwrap();
/// assert_eq!(ROOM_FULL.get(), 4001);
/// assert_eq!(CloseCode::new(1005), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CloseCode(u16);

impl CloseCode {
    /// 1000: the socket has served its purpose.
    pub const NORMAL: Self = Self(1000);
    /// 1001: the server is going away.
    pub const GOING_AWAY: Self = Self(1001);
    /// 1003: the client sent a kind of message that the server does not take.
    pub const UNSUPPORTED: Self = Self(1003);
    /// 1008: the client broke a rule of the application's.
    pub const POLICY: Self = Self(1008);
    /// 1011: the server failed.
    pub const INTERNAL_ERROR: Self = Self(1011);
    /// 1013: the server is overloaded for now.
    pub const TRY_AGAIN_LATER: Self = Self(1013);

    /// `None` if the code is reserved or out of range. An application's own are 4000 to 4999.
    pub const fn new(code: u16) -> Option<Self> {
        match code {
            1000..=1003 | 1007..=1013 | 3000..=4999 => Some(Self(code)),
            _ => None,
        }
    }

    /// The number.
    pub const fn get(self) -> u16 {
        self.0
    }
}

impl fmt::Display for CloseCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use tungstenite::protocol::frame::coding;

    use super::*;

    #[test]
    fn a_code_can_be_made_exactly_if_the_codec_allows_it() {
        for code in 0..=u16::MAX {
            let allowed = coding::CloseCode::from(code).is_allowed().then_some(code);
            assert_eq!(CloseCode::new(code).map(CloseCode::get), allowed);
        }
    }
}
