//! Works on the bytes of a `Publish` directly, where a struct per message would cost too much.

use prost::Message as _;
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint,
    encoded_len_varint, message, skip_field,
};

use super::{Error, Mechanism, Message, Properties, Publish, frame, operation};

// Field numbers in `mq.proto`. All are below 16, so each key takes one byte.
const PUBLISH_MESSAGES: u32 = 4;
const ROUTING_KEY: u32 = 1;
const BODY: u32 = 2;
const MESSAGE_ID: u32 = 3;
const DELIVERY_MODE: u32 = 4;
const MECHANISM: u32 = 5;
const PROPERTIES: u32 = 6;

/// A [`Message`] that borrows its parts.
#[derive(Debug, Clone, Copy, Default)]
pub struct MessageRef<'a> {
    /// See [`Message::routing_key`].
    pub routing_key: &'a [u8],
    /// See [`Message::body`].
    pub body: &'a [u8],
    /// See [`Message`].
    pub message_id: Option<&'a [u8]>,
    /// See [`Message`].
    pub delivery_mode: Option<u8>,
    /// See [`Mechanism`].
    pub mechanism: Mechanism,
    /// See [`Properties`].
    pub properties: Option<&'a Properties>,
}

impl MessageRef<'_> {
    /// The size of the message's protobuf bytes.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        let delimited = |len: usize| 1 + encoded_len_varint(len as u64) + len;
        let number = |value: u8| 1 + encoded_len_varint(value.into());
        delimited(self.routing_key.len())
            + delimited(self.body.len())
            + self.message_id.map_or(0, |id| delimited(id.len()))
            + self.delivery_mode.map_or(0, number)
            + self.explicit_mechanism().map_or(0, number)
            + self.properties.map_or(0, |p| delimited(p.encoded_len()))
    }

    fn explicit_mechanism(&self) -> Option<u8> {
        (self.mechanism != Mechanism::Both).then_some(self.mechanism as u8)
    }
}

/// The messages of one [`Publish`], encoded as they are added.
#[derive(Debug, Default)]
pub struct PublishBatch {
    encoded: Vec<u8>,
}

impl PublishBatch {
    /// The size of the messages added so far.
    pub fn bytes(&self) -> usize {
        self.encoded.len()
    }

    /// Adds a message.
    #[inline]
    pub fn push(&mut self, message: &MessageRef<'_>) {
        let out = &mut self.encoded;
        put_header(out, PUBLISH_MESSAGES, message.encoded_len());
        put_bytes(out, ROUTING_KEY, message.routing_key);
        put_bytes(out, BODY, message.body);
        if let Some(id) = message.message_id {
            put_bytes(out, MESSAGE_ID, id);
        }
        for (field, value) in [
            (DELIVERY_MODE, message.delivery_mode),
            (MECHANISM, message.explicit_mechanism()),
        ] {
            if let Some(value) = value {
                encode_key(field, WireType::Varint, out);
                encode_varint(value.into(), out);
            }
        }
        if let Some(properties) = message.properties {
            message::encode(PROPERTIES, properties, out);
        }
    }

    /// Appends the frame of `head` with these messages in it, and empties the batch for reuse.
    pub fn finish(&mut self, head: &Publish, out: &mut Vec<u8>) {
        frame::write(out, operation::PUBLISH, |out| {
            head.encode_raw(out);
            out.extend_from_slice(&self.encoded);
        });
        self.encoded.clear();
    }
}

#[inline]
fn put_header(out: &mut Vec<u8>, field: u32, len: usize) {
    let key = (field << 3) as u8 | WireType::LengthDelimited as u8;
    if len < 0x80 {
        out.extend_from_slice(&[key, len as u8]);
    } else {
        out.push(key);
        encode_varint(len as u64, out);
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, field: u32, value: &[u8]) {
    put_header(out, field, value.len());
    out.extend_from_slice(value);
}

/// Adds up the bodies in the protobuf bytes of a `Publish`, without allocating.
pub(super) fn body_bytes(publish: &[u8]) -> Result<usize, Error> {
    sum_over(publish, PUBLISH_MESSAGES, |message| {
        sum_over(message, BODY, |body| Ok(body.len()))
    })
}

fn sum_over(
    mut bytes: &[u8],
    wanted: u32,
    measure: impl Fn(&[u8]) -> Result<usize, Error>,
) -> Result<usize, Error> {
    let mut sum = 0;
    while !bytes.is_empty() {
        let (field, wire_type) = decode_key(&mut bytes)?;
        let start = bytes;
        skip_field(wire_type, field, &mut bytes, DecodeContext::default())?;
        if field == wanted && wire_type == WireType::LengthDelimited {
            let mut value = &start[..start.len() - bytes.len()];
            decode_varint(&mut value)?;
            sum += measure(value)?;
        }
    }
    Ok(sum)
}

impl Message {
    /// Borrows the message, or says which of its numbers does not fit.
    pub fn as_message_ref(&self) -> Result<MessageRef<'_>, Error> {
        let delivery_mode = self.delivery_mode.map(u8::try_from).transpose();
        let mechanism = Mechanism::try_from(self.mechanism);
        Ok(MessageRef {
            routing_key: &self.routing_key,
            body: &self.body,
            message_id: self.message_id.as_deref(),
            delivery_mode: delivery_mode.map_err(|_| Error::OutOfRange("delivery mode"))?,
            mechanism: mechanism.map_err(|_| Error::OutOfRange("mechanism"))?,
            properties: self.properties.as_deref(),
        })
    }
}
