//! A line on the terminal while a store is read for long.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use tidegate::journal::{
    Access, Batch, Durability, Index, Position, Recovery, Store, StoreError, Visitor, WriteError,
};

use crate::output::size;

/// Work that is quicker than this shows nothing.
const INTERVAL: Duration = Duration::from_millis(200);

/// A store that reports its progress.
pub(crate) struct Watched {
    store: Box<dyn Store>,
    line: Line<io::Stderr>,
    /// The last event of the journal, once it has been opened.
    last: u64,
}

impl Watched {
    pub(crate) fn wrap(store: Box<dyn Store>) -> Box<dyn Store> {
        if !io::stderr().is_terminal() {
            return store;
        }
        Box::new(Self {
            store,
            line: Line::new(io::stderr(), Instant::now()),
            last: 0,
        })
    }
}

impl Store for Watched {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        let mut bytes = 0;
        let opened = self.store.open(access, &mut |batch| {
            (bytes, self.last) = (bytes + batch.as_bytes().len() as u64, batch.sequence());
            self.line.show(Instant::now(), || {
                format!("reading: {}, at event {}", size(bytes), self.last)
            });
            visit(batch)
        });
        self.line.clear();
        opened
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.store.read(after, visit)
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        self.store.append(batch)
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        self.line.show(Instant::now(), || {
            format!("compacting: at event {} of {}", batch.sequence(), self.last)
        });
        self.store.stage_snapshot(batch)
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        let installed = self.store.install_snapshot(through);
        self.line.clear();
        installed
    }

    fn discard_snapshot(&mut self) {
        self.line.clear();
        self.store.discard_snapshot();
    }

    fn lock_tail(&mut self) -> Result<(), StoreError> {
        self.store.lock_tail()
    }

    fn unlock_tail(&mut self) {
        self.store.unlock_tail();
    }

    fn recover(&mut self) -> Result<(), StoreError> {
        self.store.recover()
    }

    fn index(&mut self) -> Option<&mut dyn Index> {
        self.store.index()
    }

    fn close(&mut self) -> Result<(), StoreError> {
        self.store.close()
    }
}

/// One line that is rewritten in place. A terminal that cannot be written to is no reason to stop
/// the work.
struct Line<W> {
    terminal: W,
    drawn_at: Instant,
    width: usize,
}

impl<W: Write> Line<W> {
    fn new(terminal: W, now: Instant) -> Self {
        Self {
            terminal,
            drawn_at: now,
            width: 0,
        }
    }

    fn show(&mut self, now: Instant, text: impl FnOnce() -> String) {
        if now - self.drawn_at >= INTERVAL {
            let text = text();
            (self.drawn_at, self.width) = (now, self.width.max(text.len()));
            _ = write!(self.terminal, "\r{text:0$}", self.width);
        }
    }

    fn clear(&mut self) {
        if self.width > 0 {
            _ = write!(
                self.terminal,
                "\r{:1$}\r",
                "",
                std::mem::take(&mut self.width)
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_work_draws_a_line_and_it_is_wiped_afterwards() {
        let start = Instant::now();
        let mut line = Line::new(Vec::new(), start);
        line.clear();
        for (millis, text) in [
            (100, "early"),
            (200, "first"),
            (300, "too soon"),
            (400, "2nd"),
        ] {
            line.show(start + Duration::from_millis(millis), || text.into());
        }
        line.clear();
        assert_eq!(
            String::from_utf8(line.terminal).unwrap(),
            "\rfirst\r2nd  \r     \r"
        );
    }
}
