//! The scheduler under generated load.
