//! Runs tidegate on tokio.
