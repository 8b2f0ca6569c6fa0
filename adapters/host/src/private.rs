//! What tidegate's own crates and tests need and programs do not. Nothing here is stable.

/// Makes a watcher act as if every writer were another user, whose open files it cannot see.
#[cfg(all(feature = "test-util", feature = "watch"))]
pub fn without_writer_search(options: crate::stable::FileOptions) -> crate::stable::FileOptions {
    options.without_writer_search()
}
