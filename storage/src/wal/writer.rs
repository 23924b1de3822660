//! Writes groups into the current extent.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Instant;

use super::group::{self, FRAME_HEADER_BYTES, GROUP_HEADER_BYTES, GroupHeader, Marks};
use super::{Boundary, OpenExtent};
use crate::changes::Changes;
use crate::disk::{ALIGNED_WRITE_BYTES, File};
use crate::format::BLOCK_BYTES;
use crate::pressure::ChargedPayloads;
use crate::{LogId, Result};

/// Payloads of at least this size are written without being copied into the staging buffer.
const UNCOPIED_BYTES: usize = 8 << 10;
const BLOCK: usize = BLOCK_BYTES as usize;

/// A commit that has its place in the log, and is not applied yet.
#[derive(Clone)]
pub(crate) struct Entry {
    pub id: LogId,
    pub changes: Changes,
    pub payloads: Arc<ChargedPayloads>,
    pub submitted: Instant,
    change_bytes: usize,
}

impl Entry {
    pub(crate) fn new(id: LogId, changes: Changes, payloads: Arc<ChargedPayloads>) -> Self {
        Self {
            id,
            change_bytes: changes.encoded_bytes(),
            changes,
            payloads,
            submitted: Instant::now(),
        }
    }

    /// The most that the entry's frame takes.
    pub(crate) fn frame_bytes(&self) -> usize {
        let payload_bytes = self.payloads.bytes().len();
        let padding = usize::from(payload_bytes >= ALIGNED_WRITE_BYTES) * BLOCK;
        FRAME_HEADER_BYTES + self.change_bytes + padding + payload_bytes
    }

    /// The padding that gives the first large buffer of a frame at `offset` the same alignment in
    /// the file as in memory. Direct I/O then needs no copy of that buffer.
    fn padding(&self, offset: u64) -> usize {
        let mut offset = offset as usize + FRAME_HEADER_BYTES + self.change_bytes;
        for part in self.payloads.bytes().parts() {
            if part.len() >= ALIGNED_WRITE_BYTES {
                return part.as_ptr().addr().wrapping_sub(offset) % BLOCK;
            }
            offset += part.len();
        }
        0
    }
}

/// Where the next group can go.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// In this extent, with this many of the entries.
    Here(usize),
    /// In this extent, with one entry that is larger than a WAL file. The file must first grow to
    /// this length.
    Oversized(u64),
    NextExtent,
}

pub(crate) struct Writer {
    current: OpenExtent,
    /// Where the next group goes, and the number of its first commit.
    head: Boundary,
    staging: Vec<u8>,
}

impl Writer {
    /// The first commit that it writes follows `previous`.
    pub(crate) fn new(current: OpenExtent, previous: LogId, logged_bytes: u64) -> Self {
        let head = Boundary::start_of(&current.extent, previous, logged_bytes);
        Self {
            current,
            head,
            staging: Vec::new(),
        }
    }

    pub(crate) fn head(&self) -> Boundary {
        self.head
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.current.file
    }

    pub(crate) fn move_to(&mut self, next: OpenExtent) {
        let skipped = self.current.extent.end.saturating_sub(self.head.offset);
        let logged_bytes = self.head.logged_bytes + skipped;
        self.head = Boundary::start_of(&next.extent, self.head.previous(), logged_bytes);
        self.current = next;
    }

    /// Chooses where to write as many of `entries` as possible, or a sync marker if there are none.
    pub(crate) fn place_group(&self, entries: &[Arc<Entry>], has_spare: bool) -> Placement {
        let extent = &self.current.extent;
        let left = extent.end.saturating_sub(self.head.offset);
        let mut frame_bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            frame_bytes += entry.frame_bytes();
            group::padded_bytes(frame_bytes) <= left
        });
        let first = entries.first();
        let first_bytes = first.map(|first| group::padded_bytes(first.frame_bytes()));
        match (fitting.count(), first_bytes) {
            _ if left == 0 => Placement::NextExtent,
            (0, Some(bytes)) if bytes >= extent.file_bytes => {
                Placement::Oversized(self.head.offset + bytes)
            }
            (0, Some(_)) => Placement::NextExtent,
            // Splitting a group would cost a second sync.
            (count, _) if count < entries.len() && has_spare && self.fits_a_new_extent(entries) => {
                Placement::NextExtent
            }
            (count, _) => Placement::Here(count),
        }
    }

    fn fits_a_new_extent(&self, entries: &[Arc<Entry>]) -> bool {
        let extent = &self.current.extent;
        let frame_bytes = entries.iter().map(|entry| entry.frame_bytes()).sum();
        self.head.offset > extent.start && group::padded_bytes(frame_bytes) < extent.file_bytes / 2
    }

    /// Writes one group, without syncing it. If the caller `will_sync` next, the write bypasses the
    /// page cache, which is faster.
    pub(crate) fn write(
        &mut self,
        entries: &[Arc<Entry>],
        marks: Marks,
        will_sync: bool,
    ) -> Result<()> {
        let Boundary { salt, offset, .. } = self.head;
        let staging = &mut self.staging;
        staging.clear();
        staging.resize(GROUP_HEADER_BYTES, 0);
        // Each large payload, with the offset in the staging buffer at which it belongs.
        let mut direct: Vec<(usize, &[u8])> = Vec::new();
        let mut direct_bytes = 0;
        for entry in entries {
            let start = offset + (staging.len() + direct_bytes) as u64;
            let payloads = entry.payloads.bytes();
            let padding = entry.padding(start);
            group::encode_frame(
                entry.id,
                &entry.changes,
                padding,
                payloads,
                salt,
                start,
                staging,
            );
            for part in payloads.parts() {
                if part.len() < UNCOPIED_BYTES {
                    staging.extend_from_slice(part);
                } else {
                    direct.push((staging.len(), part));
                    direct_bytes += part.len();
                }
            }
        }
        let header = GroupHeader {
            first: self.head.next,
            marks,
            header_bytes: GROUP_HEADER_BYTES,
            frame_bytes: staging.len() + direct_bytes - GROUP_HEADER_BYTES,
        };
        header.encode(salt, offset, staging);
        // Pad to whole blocks, so that the kernel need not read the last block first.
        let group_bytes = header.padded_bytes();
        staging.resize(group_bytes as usize - direct_bytes, 0);

        let mut parts = Vec::with_capacity(2 * direct.len() + 1);
        let mut done = 0;
        for (split, payloads) in direct {
            parts.extend([IoSlice::new(&staging[done..split]), IoSlice::new(payloads)]);
            done = split;
        }
        parts.push(IoSlice::new(&staging[done..]));
        if will_sync {
            self.current.file.write_uncached(offset, &mut parts)?;
        } else {
            self.current.file.write_parts(offset, &mut parts)?;
        }

        match entries.last() {
            Some(last) => {
                self.head.next = last.id.index.next();
                self.head.previous_term = last.id.term;
            }
            // A sync marker means that the store is idle, so free the buffer.
            None => self.staging = Vec::new(),
        }
        self.head.offset += group_bytes;
        self.head.logged_bytes += group_bytes;
        Ok(())
    }
}
