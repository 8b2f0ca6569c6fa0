//! What a journal logs.

use tidegate_core::journal::*;

use crate::log::{Log, logged};
use crate::support::alone;

/// A store that takes one batch, and then gives an error with a line break in it.
#[derive(Default)]
struct Small {
    memory: MemoryStore,
    full: bool,
}

fn error() -> StoreError {
    StoreError::new(StoreErrorKind::Other, "no room\nERROR forged")
}

impl Store for Small {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.memory.open(access, visit)
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.memory.read(after, visit)
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        match std::mem::replace(&mut self.full, true) {
            false => self.memory.append(batch),
            true => Err(WriteError::Refused(error())),
        }
    }

    fn stage_snapshot(&mut self, _: Batch<'_>) -> Result<(), StoreError> {
        Err(error())
    }

    fn install_snapshot(&mut self, _: Position) -> Result<(), WriteError> {
        Err(WriteError::Refused(error()))
    }

    fn discard_snapshot(&mut self) {}
}

#[test]
fn a_stores_error_stays_on_one_line() {
    alone(|| {
        tracing::subscriber::set_global_default(Log).unwrap();
        let journal = Journal::open_blocking(Small::default()).unwrap();
        journal.append_blocking(&[Event::Barrier]).unwrap();
        journal.compact_blocking().unwrap_err();
        journal.append_blocking(&[Event::Barrier]).unwrap_err();
        let lines = logged(r"no room\nERROR forged");
        assert_eq!(lines.len(), 2, "{:?}", logged(""));
    });
}
