//! Handles for firmware: no allocator, `const` constructors, and a critical section for a lock.
