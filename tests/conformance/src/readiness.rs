//! The readiness.
