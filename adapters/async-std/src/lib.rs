//! Runs tidegate on async-std.
