//! Fuzzes the decoders of the links between nodes.

use mq_broker::fuzzing::{decode_link, sample_link};

use crate::reached;

/// The input is tried as it is, and as a list of changes to a valid stream: an offset, and a new byte.
pub fn cluster(input: &[u8]) {
    let mut changed = sample_link();
    for &[offset, byte] in input.as_chunks().0 {
        let length = changed.len();
        changed[usize::from(offset) % length] = byte;
    }
    for bytes in [input, &changed] {
        match decode_link(bytes) {
            Ok(entries) => {
                assert!(entries < bytes.len());
                reached("decoded");
            }
            Err(_) => reached("refused"),
        }
    }
}
