//! Writes that bypass the page cache, with `O_DIRECT`.
//!
//! Direct I/O halves the time that a large group waits for its sync, and takes a fifth of the CPU
//! time. The kernel keeps direct writes coherent with buffered reads and writes that are not
//! concurrent with them. A direct write still needs a sync, which flushes the drive's cache; see
//! open(2).

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::OnceLock;

use super::ALIGNED_WRITE_BYTES;
use crate::format::BLOCK_BYTES;

const BLOCK: usize = BLOCK_BYTES as usize;

/// The most that one call copies and writes.
const PIECE_BYTES: usize = 1 << 20;

/// A second descriptor for a file, opened with `O_DIRECT` at the first write; `None` if that open
/// failed.
#[derive(Default)]
pub(super) struct Direct(OnceLock<Option<File>>);

impl Direct {
    /// Returns `None`, having written nothing, if the file system rejects the direct write.
    pub(super) fn write_at(
        &self,
        file: &File,
        parts: &[IoSlice<'_>],
        offset: u64,
    ) -> Option<io::Result<usize>> {
        let direct = self.0.get_or_init(|| {
            // Reopen the descriptor, not the path, which may name another file by now.
            let same = format!("/proc/self/fd/{}", file.as_raw_fd());
            let mut options = File::options();
            options
                .write(true)
                .custom_flags(libc::O_DIRECT)
                .open(same)
                .ok()
        });
        let direct = direct.as_ref()?;
        let written = match copied_bytes(parts) {
            0 => direct.write_at(&parts[0][..parts[0].len() / BLOCK * BLOCK], offset),
            length => write_copy(direct, parts, length.min(PIECE_BYTES), offset),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::InvalidInput => None,
            written => Some(written),
        }
    }
}

/// How many bytes precede the first block that can be written from where it is. `parts` is not empty.
fn copied_bytes(parts: &[IoSlice<'_>]) -> usize {
    let mut length = 0;
    for part in parts {
        let is_aligned = part.as_ptr().addr() % BLOCK == length % BLOCK;
        if is_aligned && part.len() >= ALIGNED_WRITE_BYTES - BLOCK {
            return length.next_multiple_of(BLOCK);
        }
        length += part.len();
    }
    length
}

/// Writes the first `length` bytes through a block-aligned buffer, which `O_DIRECT` needs.
fn write_copy(file: &File, parts: &[IoSlice<'_>], length: usize, offset: u64) -> io::Result<usize> {
    let mut buffer = Vec::<u8>::with_capacity(length + BLOCK);
    let start = buffer.as_ptr().addr().next_multiple_of(BLOCK) - buffer.as_ptr().addr();
    buffer.resize(start, 0);
    for part in parts {
        let limit = start + length - buffer.len();
        buffer.extend_from_slice(&part[..part.len().min(limit)]);
    }
    file.write_at(&buffer[start..], offset)
}
