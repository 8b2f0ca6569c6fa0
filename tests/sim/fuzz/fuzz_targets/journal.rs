//! Any bytes as a journal: first as they are, and then with their hashes made sound.

#![no_main]

use tidegate_sim::journal::{examine, rehash};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    examine(bytes);
    let mut file = bytes.to_vec();
    rehash(&mut file);
    examine(&file);
});
