//! Appends the protocol's primitive types to a buffer.

use bytes::{BufMut, BytesMut};

use super::RawTable;

/// The most bytes that a short string, such as a name or a routing key, can hold.
pub const SHORT_STR_MAX: usize = u8::MAX as usize;

/// The longest start of `text` that fits a short string and ends on a character boundary.
///
/// Clients decode reply texts as UTF-8, and some fail on half a character.
pub fn short_text(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(SHORT_STR_MAX)]
}

/// Converts a length for a 32-bit field. No frame can carry more, so more is the caller's bug.
#[inline]
pub(super) fn long_len(len: usize) -> u32 {
    u32::try_from(len).expect("an AMQP item is shorter than 4 GiB")
}

/// The mirror of [`Reader`](super::reader::Reader).
pub(super) struct Writer<'a, B> {
    out: &'a mut B,
    /// The next bit to set in the last byte written, or 0 when a new byte is due.
    mask: u8,
}

impl<'a, B: BufMut> Writer<'a, B> {
    #[inline]
    pub(super) fn new(out: &'a mut B) -> Self {
        Self { out, mask: 0 }
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.out.put_slice(bytes);
        self.mask = 0;
    }

    #[inline]
    pub(super) fn octet(&mut self, value: u8) {
        self.put(&[value]);
    }

    #[inline]
    pub(super) fn short(&mut self, value: u16) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    pub(super) fn long(&mut self, value: u32) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    pub(super) fn longlong(&mut self, value: u64) {
        self.put(&value.to_be_bytes());
    }

    #[inline]
    pub(super) fn shortstr(&mut self, value: &[u8]) {
        let len = value.len().min(SHORT_STR_MAX);
        self.octet(len as u8);
        self.put(&value[..len]);
    }

    #[inline]
    pub(super) fn longstr(&mut self, value: &[u8]) {
        self.long(long_len(value.len()));
        self.put(value);
    }

    #[inline]
    pub(super) fn table(&mut self, value: RawTable<'_>) {
        self.longstr(value.as_bytes());
    }

    /// Writes the type letter that comes before a value in a table or array.
    pub(super) fn letter(&mut self, letter: u8) -> &mut Self {
        self.octet(letter);
        self
    }
}

impl Writer<'_, BytesMut> {
    #[inline]
    pub(super) fn bit(&mut self, value: bool) {
        if self.mask == 0 {
            self.octet(value.into());
            self.mask = 1;
        } else if value && let Some(bits) = self.out.last_mut() {
            *bits |= self.mask;
        }
        self.mask <<= 1;
    }
}
