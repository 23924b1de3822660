//! Splits a byte stream into frames, and wraps payloads in them.

use bytes::BytesMut;

use super::Error;
use super::writer::{Writer, long_len};

/// What a client sends first, and what a server answers to any other greeting.
pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\0\0\x09\x01";
/// The bytes that a frame adds to its payload.
pub const FRAME_OVERHEAD: usize = HEAD_LEN + 1;
/// The lowest `frame_max` that peers may agree on.
pub const FRAME_MIN_SIZE: u32 = 4096;
/// The last byte of every frame.
pub const FRAME_END: u8 = 0xce;

/// Type, channel and payload length.
const HEAD_LEN: usize = 7;

/// What a frame's payload holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    /// A [`Method`](super::Method).
    Method = 1,
    /// A [`ContentHeader`](super::ContentHeader).
    Header = 2,
    /// A piece of a message's body.
    Body = 3,
    /// Nothing: the frame only shows that the peer is alive.
    Heartbeat = 8,
}

/// One frame, with its payload undecoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How to read the payload.
    pub kind: FrameKind,
    /// The channel's number, or 0 for the connection itself.
    pub channel: u16,
    /// The bytes between the head and the end marker.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The heartbeat frame.
    pub const HEARTBEAT: Self = Self {
        kind: FrameKind::Heartbeat,
        channel: 0,
        payload: &[],
    };

    /// Reads the frame at the start of `input`, or returns `None` if more bytes are needed.
    ///
    /// An unknown type or an excessive length is refused from the 7-byte head, so that the caller
    /// never buffers such a frame. A `frame_max` of 0 means no limit. Like RabbitMQ, this holds the
    /// payload to `frame_max` rather than the whole frame, since some clients forget the overhead.
    /// A sender should keep payloads to `frame_max` less [`FRAME_OVERHEAD`].
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, Error> {
        let Some((head, rest)) = input.split_first_chunk::<HEAD_LEN>() else {
            return Ok(None);
        };
        let [kind, channel_high, channel_low, size @ ..] = *head;
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(Error::UnknownFrameType(other)),
        };
        let channel = u16::from_be_bytes([channel_high, channel_low]);
        let size = u32::from_be_bytes(size);
        if size > frame_max && frame_max != 0 {
            return Err(Error::FrameTooLarge { size, frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => Ok(Some(Self {
                kind,
                channel,
                payload,
            })),
            Some((_, [end, ..])) => Err(Error::BadFrameEnd(*end)),
            _ => Ok(None),
        }
    }

    /// How many bytes the frame takes on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }

    /// Appends the whole frame.
    #[inline]
    pub fn encode(&self, out: &mut BytesMut) {
        Self::encode_head(self.kind, self.channel, self.payload.len(), out);
        out.extend_from_slice(self.payload);
        out.extend_from_slice(&[FRAME_END]);
    }

    /// Appends a frame's head alone. The caller sends the payload and [`FRAME_END`] after it.
    ///
    /// # Panics
    ///
    /// If `payload_len` does not fit 32 bits.
    #[inline]
    pub fn encode_head(kind: FrameKind, channel: u16, payload_len: usize, out: &mut BytesMut) {
        let mut head = [kind as u8; HEAD_LEN];
        head[1..3].copy_from_slice(&channel.to_be_bytes());
        head[3..].copy_from_slice(&long_len(payload_len).to_be_bytes());
        out.extend_from_slice(&head);
    }
}

/// Appends a frame around whatever `payload` writes, and fills in the length afterwards.
#[inline(always)]
pub(super) fn write_frame(
    kind: FrameKind,
    channel: u16,
    out: &mut BytesMut,
    payload: impl FnOnce(&mut Writer<'_, BytesMut>),
) {
    Frame::encode_head(kind, channel, 0, out);
    let start = out.len();
    payload(&mut Writer::new(out));
    let size = long_len(out.len() - start).to_be_bytes();
    out[start - size.len()..start].copy_from_slice(&size);
    out.extend_from_slice(&[FRAME_END]);
}
