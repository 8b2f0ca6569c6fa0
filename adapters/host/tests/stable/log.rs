//! A subscriber that keeps every line, for a test that has a process to itself.

use std::sync::Mutex;

use tracing::{Event, Metadata, field::Field, span};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(crate) fn logged(text: &str) -> Vec<String> {
    let mut lines = LINES.lock().unwrap().clone();
    lines.retain(|line| line.contains(text));
    lines
}

pub(crate) struct Log;

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{} ", event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            line += &format!("{field}={value:?} ");
        });
        LINES.lock().unwrap().push(line);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
