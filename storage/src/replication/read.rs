//! Reads the log by index: unapplied entries from memory, and older ones from the WAL's files.

use std::ops::Range;

use super::{Batch, Entry, Log};
use crate::disk::Access;
use crate::wal::{Boundary, Group};
use crate::{CommitNumber, Error, Result};

/// The entries that a read has found, and what it still wants.
struct Reading {
    entries: Vec<Entry>,
    wanted: Range<CommitNumber>,
    bytes_left: usize,
}

impl Reading {
    fn is_done(&self) -> bool {
        self.wanted.is_empty() || (self.bytes_left == 0 && !self.entries.is_empty())
    }

    fn push(&mut self, entry: Entry) {
        self.wanted.start = entry.id.index.next();
        self.bytes_left = self.bytes_left.saturating_sub(entry.batch.encoded_bytes());
        self.entries.push(entry);
    }
}

impl Log {
    /// Reads the entries of a range in order, whether or not they are written yet. It stops at the end
    /// of the log, or once it has `max_bytes`, but returns the first entry whatever its size.
    ///
    /// # Errors
    ///
    /// [`NotRetained`](Error::NotRetained) if the log no longer holds the first entry, or its copy
    /// is damaged.
    pub fn read(&self, wanted: Range<CommitNumber>, max_bytes: usize) -> Result<Vec<Entry>> {
        let mut reading = Reading {
            entries: Vec::new(),
            wanted,
            bytes_left: max_bytes,
        };
        while !reading.is_done() {
            let first = reading.wanted.start;
            let state = self.store.engine.state.lock();
            state.check_open()?;
            if first > state.commits.applied() {
                let mut unapplied = state.commits.log().entries(first);
                while let Some(entry) = unapplied.next().filter(|_| !reading.is_done()) {
                    let batch = Batch::new(entry.changes.clone(), entry.payloads.bytes().clone());
                    reading.push(Entry {
                        id: entry.id,
                        batch,
                    });
                }
                break;
            }
            let found = state.ring.find(first);
            // Later entries may be truncated while the file is read.
            let unapplied = state.commits.applied().next();
            drop(state);
            if let Some((start, end)) = found {
                self.read_extent(start, end.min(unapplied), &mut reading)?;
            }
            match reading.entries.last() {
                None => return Err(Error::NotRetained(first)),
                Some(last) if last.id.index < first => break,
                Some(_) => {}
            }
        }
        Ok(reading.entries)
    }

    /// Reads from the groups after `start`, up to commit `end`. A file that is recycled or deleted
    /// meanwhile ends the read, as damage does.
    fn read_extent(&self, start: Boundary, end: CommitNumber, reading: &mut Reading) -> Result<()> {
        let dir = &self.store.engine.layout.wal;
        let Some(file) = dir.open(&start.file.file_name(), Access::Read)? else {
            return Ok(());
        };
        let mut next = Group::find(&file, start.salt, start.offset)?;
        while let Some(group) = next.filter(|group| group.first() <= reading.wanted.start)
            && reading.wanted.start < end
            && !reading.is_done()
        {
            next = Group::find(&file, start.salt, group.end())?;
            if next
                .as_ref()
                .is_some_and(|next| next.first() <= reading.wanted.start)
            {
                continue;
            }
            group.read_frames(&file, |frame| {
                let id = frame.id;
                if id.index == reading.wanted.start && id.index < end && !reading.is_done() {
                    let batch = frame.into_batch();
                    reading.push(Entry { id, batch });
                }
            })?;
        }
        Ok(())
    }
}
