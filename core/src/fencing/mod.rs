//! Fencing: never act as a replaced owner.
