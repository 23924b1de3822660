//! Makes version 4 UUIDs with no system call. They are unique, but not secret.

use std::hash::{BuildHasher, RandomState};

const LENGTH: usize = 36;
/// Made this many at a time, which lets the compiler turn digits into text with vector instructions.
const STOCK: usize = 32;

pub(crate) struct Uuids {
    /// One generator has only 64 bits of state, so busy processes would in time run into each
    /// other's sequences. Two, seeded apart from the system's randomness, make that negligible.
    generators: [fastrand::Rng; 2],
    stock: [[u8; LENGTH]; STOCK],
    left: usize,
}

impl Uuids {
    pub(crate) fn new() -> Self {
        Self {
            generators: [0, 1].map(|n| fastrand::Rng::with_seed(RandomState::new().hash_one(n))),
            stock: [[0; LENGTH]; STOCK],
            left: 0,
        }
    }

    /// The next one, as hyphenated lower-case text.
    #[inline]
    pub(crate) fn generate(&mut self) -> &[u8] {
        if self.left == 0 {
            self.restock();
        }
        self.left -= 1;
        &self.stock[self.left]
    }

    fn restock(&mut self) {
        // A byte gives a digit from its low half, so 64 bits are spread over 16 bytes.
        let (runs, _) = self.stock.as_flattened_mut().as_chunks_mut::<16>();
        for (number, run) in runs.iter_mut().enumerate() {
            let bits = self.generators[number % 2].u64(..);
            run[..8].copy_from_slice(&bits.to_le_bytes());
            run[8..].copy_from_slice(&(bits >> 4).to_le_bytes());
        }
        for byte in self.stock.as_flattened_mut() {
            let digit = *byte & 15;
            *byte = digit + if digit < 10 { b'0' } else { b'a' - 10 };
        }
        let mut variants = self.generators[0].u64(..);
        for uuid in &mut self.stock {
            [uuid[8], uuid[13], uuid[18], uuid[23]] = [b'-'; 4];
            (uuid[14], uuid[19]) = (b'4', b"89ab"[variants as usize % 4]);
            variants >>= 2;
        }
        self.left = STOCK;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn ids_are_distinct_version_4_uuids_with_every_free_digit_random() {
        let mut uuids = Uuids::new();
        let made: HashSet<_> = (0..2000).map(|_| uuids.generate().to_vec()).collect();
        assert_eq!(made.len(), 2000);
        for text in &made {
            let uuid = uuid::Uuid::try_parse_ascii(text).unwrap();
            assert_eq!(uuid.get_version_num(), 4);
            assert_eq!(uuid.get_variant(), uuid::Variant::RFC4122);
            assert_eq!(uuid.to_string().as_bytes(), text);
        }
        let values = |at: usize| {
            made.iter()
                .map(|text| text[at])
                .collect::<HashSet<_>>()
                .len()
        };
        assert_eq!((0..LENGTH).filter(|&at| values(at) == 16).count(), 30);
    }
}
