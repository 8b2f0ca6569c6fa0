//! Charge a card once, however often the program is restarted or the request repeated.

use tidegate::BoxError;
use tidegate::journal::{Action, Dispatched, FileStore, Journal, Outcome};
use tidegate::runtime::Threads;
use tidegate::scope::Scope;

fn main() -> Result<(), BoxError> {
    let (folder, scope) = (tempfile::tempdir()?, Scope::root(Threads));
    for _restart in 0..2 {
        let journal = Journal::open_blocking(FileStore::new(folder.path().join("journal")))?;
        let payments = journal.claim_blocking("payments")?;
        let charge = Action::new("order-17", "12.50 EUR");
        match payments.dispatch_blocking(&scope, charge, |_| Ok(Outcome::applied("receipt 1")))? {
            Dispatched::Applied(_) => println!("charged at epoch {}", payments.epoch()),
            Dispatched::AlreadyApplied(_) => println!("not again at epoch {}", payments.epoch()),
            Dispatched::NotApplied(_) => println!("declined"),
        }
        journal.close_blocking()?;
    }
    Ok(())
}
