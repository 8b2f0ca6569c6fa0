//! The effect journal: never act twice.
