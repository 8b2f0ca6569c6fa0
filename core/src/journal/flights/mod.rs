//! The attempts that this process has in hand, between a backend's calls.
//!
//! A backend knows that an attempt is prepared. Only this process knows that it is running, and so
//! in progress and not unknown. That is kept in one table, by action:
//!
//! | State | Meaning | Next |
//! |---|---|---|
//! | `Held` | Prepared or examined, with nothing running | `Running`, `Recording` |
//! | `Running` | Its effect or its look-up is running | `Held`, `Recording`, or gone and unknown |
//! | `Recording` | Its ending is queued | `Owed`, or gone |
//! | `Owed` | The store could not take its ending | `Recording` |
//!
//! Entries are made and removed in the backend's replies, which come in the order of the commits.
//! So each reply sees the table as it stood at its own commit.

mod calls;
mod recording;
mod table;
mod ticket;

pub(super) use calls::{Admission, Listed};
pub(super) use table::{Flights, Sharing};
pub(super) use ticket::Ticket;
