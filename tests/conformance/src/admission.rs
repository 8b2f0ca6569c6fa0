//! The admission.
