//! The payload bytes of one commit. Small payloads are copied into one buffer, and a large one can
//! keep a buffer of its own.

use std::ops::Range;

use bytes::Bytes;

/// A commit's payloads, end to end. No payload spans two parts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payloads {
    /// Each part but the last, with its offset.
    earlier: Vec<(usize, Bytes)>,
    last: Bytes,
    last_offset: usize,
    unused_capacity: usize,
}

impl Payloads {
    pub(crate) fn len(&self) -> usize {
        self.last_offset + self.last.len()
    }

    /// The memory that the parts keep allocated.
    pub(crate) fn capacity(&self) -> usize {
        self.len() + self.unused_capacity
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Bytes> + Clone {
        let earlier = self.earlier.iter().map(|(_, part)| part);
        earlier.chain([&self.last])
    }

    /// The part that holds a payload, and the payload's range in that part.
    #[inline]
    pub(crate) fn locate(&self, payload: Range<usize>) -> (&Bytes, Range<usize>) {
        let (offset, part) = if payload.start >= self.last_offset {
            (self.last_offset, &self.last)
        } else {
            let starts_by = |(offset, _): &(usize, _)| *offset <= payload.start;
            let (offset, part) = &self.earlier[self.earlier.partition_point(starts_by) - 1];
            (*offset, part)
        };
        (part, payload.start - offset..payload.end - offset)
    }

    fn push(&mut self, part: Bytes) {
        let offset = self.len();
        let previous = std::mem::replace(&mut self.last, part);
        if !previous.is_empty() {
            self.earlier.push((self.last_offset, previous));
        }
        self.last_offset = offset;
    }
}

impl From<Bytes> for Payloads {
    fn from(last: Bytes) -> Self {
        Self {
            last,
            ..Self::default()
        }
    }
}

/// Collects the [`Payloads`] of a commit.
#[derive(Debug, Default)]
pub(crate) struct PayloadBuffer {
    finished: Payloads,
    open: Vec<u8>,
}

impl PayloadBuffer {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.finished.len() + self.open.len()
    }

    /// Takes over the capacity of `buffer`, unless payloads have been copied already.
    pub(crate) fn adopt(&mut self, mut buffer: Vec<u8>) {
        if self.open.is_empty() {
            buffer.clear();
            self.open = buffer;
        }
    }

    /// Adds the concatenation of `parts`. `expected_bytes` is the likely size of all payloads.
    #[inline]
    pub(crate) fn copy(&mut self, parts: &[&[u8]], length: usize, expected_bytes: usize) {
        if self.open.is_empty() {
            let expected_bytes = expected_bytes.saturating_sub(self.finished.len());
            self.open.reserve_exact(length.max(expected_bytes));
        }
        for part in parts {
            self.open.extend_from_slice(part);
        }
    }

    pub(crate) fn share(&mut self, payload: Bytes) {
        self.close_buffer();
        self.finished.push(payload);
    }

    pub(crate) fn finish(mut self) -> Payloads {
        self.close_buffer();
        self.finished
    }

    fn close_buffer(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let mut open = std::mem::take(&mut self.open);
        if open.capacity() / 2 > open.len() {
            open.shrink_to_fit();
        }
        self.finished.unused_capacity += open.capacity() - open.len();
        self.finished.push(open.into());
    }
}
