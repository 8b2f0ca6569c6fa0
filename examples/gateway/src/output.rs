//! The lines that scripts and people read on stdout.

use std::io::{self, Write};

/// Writes a line to stdout. A reader that has gone away is no reason to stop serving.
pub(crate) fn say(line: impl std::fmt::Display) {
    let _nobody_is_reading = writeln!(io::stdout(), "{line}");
}
