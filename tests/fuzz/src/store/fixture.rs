//! The small store that the targets start from. Its files are written from `docs/formats.md`, and not
//! by the engine, so that a kept input means the same for as long as the format does.

use std::ops::Range;

/// The contents of each file, with its path within the store's directory.
pub(super) type Files = Vec<(String, Vec<u8>)>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Format {
    One,
    #[default]
    Two,
    /// Format 2 with a vote, a retained file, a truncated commit and one that is not committed.
    Replica,
}

pub(super) const FORMATS: [Format; 3] = [Format::One, Format::Two, Format::Replica];

pub(super) const BLOCK_BYTES: usize = 4096;

/// The queues of the manifest. The log drops the second, and creates a third.
pub(super) const QUEUES: [u64; 2] = [1, 2];

pub(super) fn queue_name(queue: u64) -> String {
    format!("queue-{queue}")
}

/// A lane as of the manifest.
pub(super) struct Lane {
    pub queue: u64,
    pub number: u16,
    /// The id and the positions of each of its files.
    pub files: &'static [(u64, Range<u64>)],
    pub removed: &'static [u64],
    /// The removed positions whose flags have been flipped.
    pub flipped: &'static [u64],
}

pub(super) const LANES: [Lane; 3] = [
    Lane {
        queue: 1,
        number: 0,
        files: &[(0, 0..5), (1, 5..9)],
        removed: &[0, 2, 6],
        flipped: &[0, 2],
    },
    Lane {
        queue: 1,
        number: 8,
        files: &[(2, 70_000..70_002)],
        removed: &[],
        flipped: &[],
    },
    Lane {
        queue: 2,
        number: 0,
        files: &[(3, 0..1)],
        removed: &[],
        flipped: &[],
    },
];

/// A segment that is in no lane, and may be removed.
pub(super) const GARBAGE_FILE: u64 = 4;

pub(super) const FIRST_COMMIT: u64 = 10;
/// A replica has truncated this commit from the first log file, and has it again in the second.
pub(super) const TRUNCATED_COMMIT: u64 = 13;
pub(super) const TERM: u64 = 2;
pub(super) const FIRST_SEQUENCE: u64 = 100_000;

pub(super) const LOG_FILES: [u64; 3] = [0, 1, 2];
/// Holds the commit before `FIRST_COMMIT`.
pub(super) const RETAINED_FILE: u64 = 3;
pub(super) const LOG_FILE_BYTES: usize = 4 * BLOCK_BYTES;

pub(super) fn salt(file: u64) -> u64 {
    0x5A17_0000_0000_5A17 + (file << 24)
}

/// One payload is so long that its segment has a summary.
pub(super) fn payload(position: u64) -> Vec<u8> {
    vec![
        position as u8;
        if position == 2 {
            66_000
        } else {
            1 + position as usize % 7
        }
    ]
}
