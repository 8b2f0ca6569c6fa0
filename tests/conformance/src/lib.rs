//! One suite that every runtime must pass.
