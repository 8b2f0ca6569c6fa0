//! Runs tidegate on smol.
