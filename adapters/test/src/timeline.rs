//! What happened in a run, and the part of it that explains a failure.

use std::fmt::Write;
use std::time::Duration;

/// A longer story loses its middle, but for its faults and landings.
const MOST_LINES: usize = 30;
const WIDEST_LINE: usize = 220;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) at: Duration,
    pub(crate) actor: String,
    pub(crate) text: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It is in every story.
    Fault,
    /// A process starts or ends.
    Process,
    /// A line of the service's log. It is no part of a replay, since the log thins repeats by the
    /// real time.
    Log,
    /// It concerns the client's request with this number.
    Request(usize),
    /// It concerns a write with this key.
    Write(String),
    Landing(String),
}

/// What a story is about.
#[derive(Default)]
pub(crate) struct Focus {
    pub(crate) requests: Vec<usize>,
    pub(crate) keys: Vec<String>,
    /// Nothing later than this matters.
    pub(crate) until: Option<Duration>,
}

impl Focus {
    fn covers(&self, event: &Event) -> bool {
        let is_narrow = !self.requests.is_empty() || !self.keys.is_empty();
        self.until.is_none_or(|until| event.at <= until)
            && match &event.kind {
                Kind::Request(number) if is_narrow => self.requests.contains(number),
                Kind::Write(key) | Kind::Landing(key) if is_narrow => self.keys.contains(key),
                _ => true,
            }
    }
}

/// The events that `focus` covers. Each is told once, with how often it recurred before the next
/// fault or landing.
pub(crate) fn story(events: &[Event], focus: &Focus) -> String {
    let is_key = |event: &Event| matches!(event.kind, Kind::Fault | Kind::Landing(_));
    let (mut lines, mut chapter) = (Vec::<(&Event, usize)>::new(), 0);
    for event in events.iter().filter(|event| focus.covers(event)) {
        let is_same = |other: &Event| other.text == event.text && other.kind == event.kind;
        match lines[chapter..].iter_mut().find(|line| is_same(line.0)) {
            Some(line) if event.kind != Kind::Process => line.1 += 1,
            _ => lines.push((event, 1)),
        }
        if is_key(event) {
            chapter = lines.len();
        }
    }
    let middle = MOST_LINES / 2..lines.len().saturating_sub(MOST_LINES / 2);
    let (mut story, mut is_cutting) = (String::new(), false);
    for (index, (event, times)) in lines.into_iter().enumerate() {
        let is_cut = middle.contains(&index) && !is_key(event);
        if !is_cut {
            story += &line(event, times);
        } else if !is_cutting {
            story += "          ...\n";
        }
        is_cutting = is_cut;
    }
    story
}

pub(crate) fn line(event: &Event, times: usize) -> String {
    let (seconds, actor) = (event.at.as_secs_f64(), &event.actor);
    let mut line = format!("{seconds:8.3}s  {actor:10}  ");
    let printable = event
        .text
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    line.extend(printable.take(WIDEST_LINE));
    if times > 1 {
        _ = write!(line, " ({times} times)");
    }
    line + "\n"
}

/// The start of a body, in quotes.
pub(crate) fn quoted(bytes: &[u8]) -> String {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(60)]);
    format!("{start:?}{}", if bytes.len() > 60 { "..." } else { "" })
}
