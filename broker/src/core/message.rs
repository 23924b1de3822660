//! A message, and the envelope in which it is stored.
//!
//! ```text
//! flags u8 | published u64 | exchange length u8 | key length u8 | properties length u32
//!          | exchange | routing key | properties | body
//! ```
//!
//! Integers are little-endian. Properties are kept as AMQP encodes them, whatever the publisher's
//! protocol, so that the usual message is never parsed on its way out.

use super::Millis;

/// The largest body.
pub(crate) const MAX_BODY_BYTES: u64 = 128 << 20;

const HEAD_BYTES: usize = 15;
const PERSISTENT: u8 = 1 << 2;

/// How a message may leave its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mechanism {
    #[default]
    Both = 0,
    /// By push, and by pull only while the queue has no consumer.
    Push = 1,
    Pull = 2,
}

impl Mechanism {
    /// From the two lowest bits.
    pub(super) fn from_bits(bits: u8) -> Self {
        match bits & 3 {
            1 => Self::Push,
            2 => Self::Pull,
            _ => Self::Both,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    /// At most 255 bytes.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// AMQP's property flags and list.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// Stored durably, if its queue is durable.
    pub persistent: bool,
    pub mechanism: Mechanism,
}

impl<'a> Message<'a> {
    /// The store's checksums vouch for the bytes. Should they be no envelope all the same, they come
    /// out as the body of an otherwise empty message.
    #[inline]
    pub(crate) fn from_envelope(envelope: &'a [u8]) -> Self {
        let parse = || {
            let (&[flags, .., exchange, key, p0, p1, p2, p3], mut rest) =
                envelope.split_first_chunk::<HEAD_BYTES>()?;
            Some(Self {
                exchange: rest.split_off(..usize::from(exchange))?,
                routing_key: rest.split_off(..usize::from(key))?,
                properties: rest.split_off(..u32::from_le_bytes([p0, p1, p2, p3]) as usize)?,
                body: rest,
                persistent: flags & PERSISTENT != 0,
                mechanism: Mechanism::from_bits(flags),
            })
        };
        parse().unwrap_or(Self {
            properties: &[0, 0],
            body: envelope,
            ..Self::default()
        })
    }

    /// Lends out the envelope in parts.
    #[inline]
    pub(super) fn with_envelope<T>(
        &self,
        published: Millis,
        take: impl FnOnce(&[&[u8]]) -> T,
    ) -> T {
        let mut head = [0; HEAD_BYTES];
        head[0] = self.mechanism as u8 | if self.persistent { PERSISTENT } else { 0 };
        head[1..9].copy_from_slice(&published.0.to_le_bytes());
        (head[9], head[10]) = (self.exchange.len() as u8, self.routing_key.len() as u8);
        head[11..].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());
        take(&[
            &head,
            self.exchange,
            self.routing_key,
            self.properties,
            self.body,
        ])
    }

    #[inline]
    pub(super) fn envelope_bytes(&self) -> usize {
        HEAD_BYTES
            + self.exchange.len()
            + self.routing_key.len()
            + self.properties.len()
            + self.body.len()
    }
}

/// A message that owns its bytes.
#[derive(Clone, Debug)]
pub(crate) struct Envelope(Vec<u8>);

impl Envelope {
    pub(crate) fn new(message: &Message<'_>) -> Self {
        Self(message.with_envelope(Millis::default(), |parts| parts.concat()))
    }

    /// Adds to the body, which will be `missing` bytes longer when it is complete. Memory is claimed as
    /// bytes arrive, not when they are announced.
    pub(crate) fn extend_body(&mut self, bytes: &[u8], missing: usize) {
        if self.0.capacity() - self.0.len() < bytes.len() {
            self.0
                .reserve_exact(missing.min(3 * (self.0.len() + bytes.len())));
        }
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn message(&self) -> Message<'_> {
        Message::from_envelope(&self.0)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn into_bytes(self) -> bytes::Bytes {
        self.0.into()
    }
}
