//! The bytes that wait for a socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

/// A body this large is sent from where it is, which costs less than a copy.
const SHARED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Output {
    /// Goes first.
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    /// Encoders append here.
    pub buffer: BytesMut,
}

impl Output {
    /// Appends `part`, which lies within `whole`.
    #[inline]
    pub(crate) fn put_slice_of(&mut self, whole: &Bytes, part: &[u8]) {
        if part.len() < SHARED_BYTES {
            return self.buffer.extend_from_slice(part);
        }
        self.chunk_bytes += self.buffer.len() + part.len();
        self.chunks.extend(
            [self.buffer.split().freeze(), whole.slice_ref(part)]
                .into_iter()
                .filter(|chunk| !chunk.is_empty()),
        );
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.chunk_bytes + self.buffer.len()
    }

    fn chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&self.buffer, |chunk| chunk)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts = self
            .chunks
            .iter()
            .map(|chunk| &chunk[..])
            .chain([&self.buffer[..]])
            .filter(|part| !part.is_empty());
        slices
            .iter_mut()
            .zip(parts)
            .map(|(slice, part)| *slice = IoSlice::new(part))
            .count()
    }

    fn advance(&mut self, mut written: usize) {
        while written > 0
            && let Some(chunk) = self.chunks.front_mut()
        {
            let taken = written.min(chunk.len());
            chunk.advance(taken);
            (written, self.chunk_bytes) = (written - taken, self.chunk_bytes - taken);
            self.chunks.pop_front_if(|chunk| chunk.is_empty());
        }
        if written == self.buffer.len() {
            self.buffer.clear()
        } else {
            self.buffer.advance(written)
        }
    }
}
