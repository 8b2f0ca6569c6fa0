//! A keyed request as an action of the journal.
//!
//! The name and the payload are stored data. With another name every repeat would run again, and
//! with another payload it would be a conflict.

use http::Method;
use http::uri::PathAndQuery;
use tidegate_core::Digest;
use tidegate_core::journal::{Action, MAX_TEXT_LEN};
use tidegate_host::__private::KEYED_ACTION;

/// The prefix keeps a client from naming one of the program's own actions. The query may hold
/// secrets, so it is hashed and is not in the note.
pub(super) fn of(key: &str, method: &Method, target: &PathAndQuery, body: &[u8]) -> Action {
    let (path, query) = (target.path(), target.query().unwrap_or_default());
    let payload = format!("{method} {path}?{query}\n{}", Digest::of(body));
    let mut note = format!("{method} {path}").into_bytes();
    note.truncate(MAX_TEXT_LEN);
    Action::new(format!("{KEYED_ACTION}{key}"), payload).note(note)
}
