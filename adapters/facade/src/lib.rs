//! The operating skeleton of a long-running program.
