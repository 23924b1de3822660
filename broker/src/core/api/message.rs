//! A message, and the *envelope*, which is its stored encoding.
//!
//! ```text
//! flags u8 | published u64 | exchange length u8 | key length u8 | properties length u32
//!          | exchange | routing key | properties | body
//! ```
//!
//! Integers are little-endian. Properties stay in AMQP's encoding, whatever the publisher's
//! protocol, so that a typical message is delivered without being parsed.

use bytes::{Bytes, BytesMut};
use mq_proto::amqp::{Properties, RawTable, Table, Value};

use crate::core::api::Millis;

/// The largest body.
pub(crate) const MAX_BODY_BYTES: u64 = mq_proto::native::MAX_MESSAGE_BYTES as u64;

/// The bytes that a delivery or an event counts against a budget, in addition to its envelope.
pub(crate) const OVERHEAD_BYTES: usize = 64;

const HEADER_BYTES: usize = 15;

/// The store keeps an [`Envelope`] of at least this size, instead of copying it.
pub(crate) const SHARED_BYTES: usize = 128 << 10;

/// The envelope's flags. Bits 0 and 1 hold the consume mode.
const PERSISTENT: u8 = 1 << 2;
const OWN_TTL: u8 = 1 << 3;
const HAS_BCC: u8 = 1 << 4;
const DEAD_LETTERED: u8 = 1 << 5;
const REKEYED: u8 = 1 << 6;

/// Whether a message may be pushed to consumers, pulled, or both. The user docs call it the
/// mechanism.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ConsumeMode {
    #[default]
    Both = 0,
    /// The message is pushed. It may be pulled only while the queue has no consumer.
    Push = 1,
    Pull = 2,
}

impl ConsumeMode {
    /// Decodes the two lowest bits.
    pub(crate) fn from_bits(bits: u8) -> Self {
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
    /// The message is stored durably, if its queue is durable.
    pub persistent: bool,
    pub consume_mode: ConsumeMode,
    /// The delay that the publisher asked for. It is not part of the envelope.
    pub delay_ms: u64,
    /// The large [`Envelope`] that the message was parsed from, if any.
    pub source: Option<&'a Bytes>,
}

/// What a queue needs to know about a message's properties, so that it need not parse them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MessageFlags {
    pub priority: u8,
    pub has_own_ttl: bool,
    /// The message has a `BCC` header, which is kept for dead-lettering and hidden from consumers.
    pub has_bcc: bool,
    /// The broker, and not the publisher, wrote the message's `x-death` header.
    pub dead_lettered: bool,
    /// A dead-letter routing key has replaced the message's keys, so its `CC` header no longer
    /// routes it.
    pub rekeyed: bool,
}

impl MessageFlags {
    #[inline]
    pub(crate) fn of(properties: &Properties<'_>) -> Self {
        Self {
            priority: properties.priority.unwrap_or(0),
            has_own_ttl: properties.expiration.is_some(),
            ..Self::default()
        }
    }
}

impl<'a> Message<'a> {
    /// Parses an envelope. The store's checksums have verified the bytes. If they are malformed
    /// anyway, they become the body of an otherwise empty message.
    #[inline]
    pub(crate) fn from_envelope(envelope: &'a [u8]) -> Self {
        let parse = || {
            let (&[flags, .., exchange, key, p0, p1, p2, p3], mut rest) =
                envelope.split_first_chunk::<HEADER_BYTES>()?;
            Some(Self {
                exchange: rest.split_off(..usize::from(exchange))?,
                routing_key: rest.split_off(..usize::from(key))?,
                properties: rest.split_off(..u32::from_le_bytes([p0, p1, p2, p3]) as usize)?,
                body: rest,
                persistent: flags & PERSISTENT != 0,
                consume_mode: ConsumeMode::from_bits(flags),
                ..Self::default()
            })
        };
        parse().unwrap_or(Self {
            properties: &[0, 0],
            body: envelope,
            ..Self::default()
        })
    }

    /// Passes the envelope to `take` as a list of slices, without copying the message.
    #[inline]
    pub(crate) fn with_envelope<T>(
        &self,
        flags: MessageFlags,
        published: Millis,
        take: impl FnOnce(&[&[u8]]) -> T,
    ) -> T {
        let mut header = [0; HEADER_BYTES];
        let bits = [
            (self.persistent, PERSISTENT),
            (flags.has_own_ttl, OWN_TTL),
            (flags.has_bcc, HAS_BCC),
            (flags.dead_lettered, DEAD_LETTERED),
            (flags.rekeyed, REKEYED),
        ];
        header[0] = bits
            .into_iter()
            .fold(self.consume_mode as u8, |all, (set, flag)| {
                all | (flag * u8::from(set))
            });
        header[1..9].copy_from_slice(&published.0.to_le_bytes());
        (header[9], header[10]) = (self.exchange.len() as u8, self.routing_key.len() as u8);
        header[11..].copy_from_slice(&(self.properties.len() as u32).to_le_bytes());
        take(&[
            &header,
            self.exchange,
            self.routing_key,
            self.properties,
            self.body,
        ])
    }

    /// The message's source, if that is exactly the envelope that it would be given.
    #[inline]
    pub(crate) fn shared_envelope(
        &self,
        flags: MessageFlags,
        published: Millis,
    ) -> Option<&'a Bytes> {
        self.source.filter(|source| {
            self.with_envelope(flags, published, |parts| {
                let mut rest = &source[..];
                let is_next = |part: &&[u8]| {
                    let next = rest.split_off(..part.len());
                    next.is_some_and(|next| std::ptr::eq(next, *part) || next == *part)
                };
                parts.iter().all(is_next) && rest.is_empty()
            })
        })
    }

    /// The envelope for a message that goes directly to a client, through no queue.
    pub(crate) fn to_delivery(self, flags: MessageFlags) -> Bytes {
        EnvelopeRef::for_delivery(
            Envelope::with_flags(&self, flags, Millis::default()).into_bytes(),
            0,
        )
    }

    /// The envelope for a client of a copy whose headers `edit` has changed.
    pub(crate) fn to_edited_delivery(self, edit: impl FnOnce(&mut Table)) -> Bytes {
        let properties = &edit_headers(self.properties, |_, headers| edit(headers));
        Envelope::new(&Message { properties, ..self }).into_bytes()
    }

    #[inline]
    pub(crate) fn envelope_bytes(&self) -> usize {
        HEADER_BYTES
            + self.exchange.len()
            + self.routing_key.len()
            + self.properties.len()
            + self.body.len()
    }
}

/// Decodes properties and their headers, applies `edit`, and encodes them again.
pub(crate) fn edit_headers(
    encoded: &[u8],
    edit: impl FnOnce(&mut Properties<'_>, &mut Table),
) -> Vec<u8> {
    let mut properties = Properties::decode(encoded).unwrap_or_default();
    let decoded = properties.headers.and_then(|raw| raw.decode().ok());
    let mut headers = decoded.unwrap_or_default();
    edit(&mut properties, &mut headers);
    let (headers, mut edited) = (headers.to_bytes(), Vec::new());
    properties.headers = Some(RawTable::new(&headers));
    properties.encode(&mut edited);
    edited
}

/// When the message in an envelope was published.
pub(crate) fn published_at(envelope: &[u8]) -> Millis {
    EnvelopeRef(envelope).published()
}

/// A borrowed envelope. Each accessor parses only what it needs.
#[derive(Clone, Copy)]
pub(crate) struct EnvelopeRef<'a>(pub &'a [u8]);

impl<'a> EnvelopeRef<'a> {
    #[inline]
    pub(crate) fn message(self) -> Message<'a> {
        Message::from_envelope(self.0)
    }

    /// The flags without the priority, which is stored in the lane's number instead.
    #[inline]
    pub(crate) fn flags(self) -> MessageFlags {
        let has = |flag: u8| self.0.first().is_some_and(|flags| flags & flag != 0);
        MessageFlags {
            priority: 0,
            has_own_ttl: has(OWN_TTL),
            has_bcc: has(HAS_BCC),
            dead_lettered: has(DEAD_LETTERED),
            rekeyed: has(REKEYED),
        }
    }

    /// The flags with the priority parsed from the properties, for a message that moves to another
    /// lane.
    pub(crate) fn all_flags(self) -> MessageFlags {
        let properties = Properties::decode(self.message().properties).unwrap_or_default();
        MessageFlags {
            priority: MessageFlags::of(&properties).priority,
            ..self.flags()
        }
    }

    #[inline]
    pub(crate) fn published(self) -> Millis {
        let field = self.0.get(1..).and_then(|rest| rest.first_chunk());
        Millis(field.map_or(0, |bytes| u64::from_le_bytes(*bytes)))
    }

    /// The message's `expiration` property.
    #[inline]
    pub(crate) fn own_ttl(self) -> Option<&'a [u8]> {
        self.flags().has_own_ttl.then(|| {
            Properties::decode(self.message().properties)
                .ok()?
                .expiration
        })?
    }

    /// The envelope as a client receives it: without the `BCC` header, and with the attempt count
    /// in `x-delivery-count`.
    #[inline]
    pub(crate) fn for_delivery(envelope: Bytes, attempts: u32) -> Bytes {
        let stored = EnvelopeRef(&envelope);
        if attempts == 0 && !stored.flags().has_bcc {
            envelope
        } else {
            stored.rewrite_headers(attempts)
        }
    }

    fn rewrite_headers(self, attempts: u32) -> Bytes {
        self.message().to_edited_delivery(|headers| {
            headers.remove("BCC");
            if attempts > 0 {
                headers.insert("x-delivery-count", Value::I64(attempts.into()));
            }
        })
    }
}

/// The envelope of a message whose body is still arriving.
pub(crate) struct PartialEnvelope(Vec<u8>);

impl PartialEnvelope {
    pub(crate) fn new(message: &Message<'_>) -> Self {
        Self(Envelope::new(message).bytes.into())
    }

    /// Appends `bytes` to the body, which still lacks `missing` bytes. Memory is allocated as bytes
    /// arrive, not when they are announced.
    pub(crate) fn extend_body(&mut self, bytes: &[u8], missing: usize) {
        if self.0.capacity() - self.0.len() < bytes.len() {
            self.0
                .reserve_exact(missing.min(3 * (self.0.len() + bytes.len())));
        }
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn finish(self) -> Envelope {
        Envelope {
            bytes: self.0.into(),
            delay_ms: 0,
        }
    }
}

/// A message that owns its bytes.
#[derive(Debug)]
pub(crate) struct Envelope {
    bytes: Bytes,
    delay_ms: u64,
}

impl Envelope {
    pub(crate) fn new(message: &Message<'_>) -> Self {
        Self::with_flags(message, MessageFlags::default(), Millis::default())
    }

    /// It shares the message's source if it can.
    pub(crate) fn with_flags(
        message: &Message<'_>,
        flags: MessageFlags,
        published: Millis,
    ) -> Self {
        let copy = || message.with_envelope(flags, published, |parts| parts.concat().into());
        Self {
            bytes: message
                .shared_envelope(flags, published)
                .map_or_else(copy, Bytes::clone),
            delay_ms: message.delay_ms,
        }
    }

    /// Gives a large envelope the header with which it will most likely be stored, so that the store
    /// can share it. It does nothing while the bytes have another owner.
    pub(crate) fn stamp(&mut self, published: Millis) {
        if self.len() < SHARED_BYTES || !self.bytes.is_unique() {
            return;
        }
        let message = self.message();
        let flags = MessageFlags::of(&Properties::decode(message.properties).unwrap_or_default());
        let header = message.with_envelope(flags, published, |parts| parts[0].to_vec());
        let mut bytes = BytesMut::from(std::mem::take(&mut self.bytes));
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        self.bytes = bytes.freeze();
    }

    pub(crate) fn message(&self) -> Message<'_> {
        Message {
            delay_ms: self.delay_ms,
            source: Some(&self.bytes).filter(|bytes| bytes.len() >= SHARED_BYTES),
            ..Message::from_envelope(&self.bytes)
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        self.bytes
    }
}
