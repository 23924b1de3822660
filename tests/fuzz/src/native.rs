//! The native protocol's frames, with prost's decoding as the oracle for the decoders written by hand.
//!
//! The hand-written decoders may refuse a message for a value that a later occurrence of its field
//! replaces, which no encoder writes. Otherwise they agree with prost on what is accepted, and on
//! what it means.

use bytes::{BufMut, Bytes, BytesMut};
use mq_proto::amqp::{self, RawTable};
use mq_proto::native::{
    Deliver, Delivery, DeliveryFrame, Error, Frame, MAX_FRAME_BYTES, Message, MessageRef,
    PublishBatch, PublishRef, Received, Request, Response, Span, StoredDelivery, to_amqp,
};
use mq_proto::values::to_wire;
use prost::Message as _;

use crate::{allocation, reached};

/// The three that are decoded by hand come first.
#[rustfmt::skip]
const TYPES: [&str; 43] = [
    "Publish", "Deliver", "PullOk", "Ack", "Nack", "Pull", "Consume", "Cancel", "SetPrefetch",
    "Commit", "Rollback", "EnableTransactions", "Browse", "Redrive", "DeclareExchange",
    "DeleteExchange", "DeclareQueue", "DeleteQueue", "Purge", "Bind", "Unbind", "OpenChannel",
    "CloseChannel", "DeclareVhost", "DeleteVhost", "Login", "CloseConnection", "Heartbeat",
    "PublishOk", "Done", "Failure", "ConsumeOk", "DeclareQueueOk", "Removed", "LoginOk", "BrowseOk",
    "RedriveOk", "Blocked", "Unblocked", "ConsumerCancelled", "ChannelClosed", "ConnectionClosing",
    "UpdateSecret",
];

/// The first byte says what the rest is: a type's protobuf bytes, a frame but for its length and
/// checksum, or a stream.
pub fn native(input: &[u8]) {
    let Some((&kind, rest)) = input.split_first() else {
        return;
    };
    let wire = match usize::from(kind) {
        kind @ ..192 => framed(TYPES[kind % 3], rest),
        kind @ 192..254 => framed(TYPES[(kind - 192) % TYPES.len()], rest),
        254 => sealed(rest),
        _ => rest.to_vec(),
    };
    allocation::within(allocation::allowance(input), || {
        request(&wire);
        response(&wire);
    });
}

/// Puts a frame's length and checksum around the rest of it.
pub(crate) fn sealed(summed: &[u8]) -> Vec<u8> {
    let [length, checksum] = [summed.len() as u32 + 4, simd_adler32::adler32(&summed)];
    [&length.to_be_bytes(), summed, &checksum.to_be_bytes()].concat()
}

fn framed(name: &str, payload: &[u8]) -> Vec<u8> {
    let name = format!("mq.v1.{name}\0");
    let mut summed = Vec::new();
    summed.put_u32(name.len() as u32);
    sealed(&[&summed, name.as_bytes(), payload].concat())
}

fn whole<T>(decoded: Result<Option<T>, Error>) -> T {
    decoded.expect("a valid frame").expect("a whole frame")
}

/// prost counts nesting from where it is called, and the two decoders call it at different depths.
fn is_too_deep(error: &Error) -> bool {
    error.to_string().contains("recursion limit")
}

fn request(wire: &[u8]) {
    let Ok(Some(frame)) = Frame::parse(wire, MAX_FRAME_BYTES) else {
        return;
    };
    let expected = Request::parse(frame);
    if let Ok(request) = &expected {
        reached("request");
        let [mut once, mut twice] = [(); 2].map(|()| BytesMut::new());
        request.encode(&mut once);
        whole(Request::decode(&mut once.clone(), MAX_FRAME_BYTES)).encode(&mut twice);
        assert_eq!(once, twice);
    }
    let Some(found) = read_publish(frame).transpose() else {
        return assert!(!matches!(expected, Ok(Request::Publish(_))));
    };
    match (expected, found) {
        (Ok(Request::Publish(mut expected)), Ok((head, found))) => {
            assert_eq!(
                (head.request_id, head.channel_id, head.exchange),
                (
                    expected.request_id,
                    expected.channel_id,
                    &*expected.exchange
                )
            );
            let messages = std::mem::take(&mut expected.messages);
            let mut batch = PublishBatch::default();
            assert_eq!([head.count, found.len()], [messages.len(); 2]);
            let mut accepted = Vec::new();
            for (message, found) in messages.iter().zip(found) {
                let stored = Stored::expect(message);
                assert!(
                    found.is_none() || found == stored,
                    "{found:?} for {message:?}"
                );
                assert_eq!(Stored::read(&message.encode_to_vec()).ok(), stored);
                match (stored, message.as_message_ref()) {
                    (Some(stored), Ok(message)) => {
                        stored.deliver();
                        batch.push(&message);
                        accepted.push(Some(stored));
                    }
                    _ => reached("refused message"),
                }
            }
            let mut wire = Vec::new();
            batch.finish(&expected, &mut wire);
            assert_eq!(
                whole(read_publish(whole(Frame::parse(&wire, MAX_FRAME_BYTES)))).1,
                accepted
            );
        }
        (Ok(expected), found) => panic!("{found:?} for {expected:?}"),
        (Err(error), Ok((_, found))) => {
            assert!(
                found.contains(&None) || is_too_deep(&error),
                "{found:?} for {error}"
            );
        }
        (Err(_), Err(_)) => reached("bad publish"),
    }
}

/// The head, and each message that is not refused.
type Published<'a> = (PublishRef<'a>, Vec<Option<Stored>>);

/// Reads a batch as the broker does.
fn read_publish(frame: Frame<'_>) -> Result<Option<Published<'_>>, Error> {
    let Some(publish) = PublishRef::parse(frame)? else {
        return Ok(None);
    };
    let mut messages = Vec::new();
    publish.each_message(|bytes| {
        messages.push(match Stored::read(bytes) {
            Err(error) if error.ends_connection() => return Err(error),
            message => message.ok(),
        });
        Ok(())
    })?;
    Ok(Some((publish, messages)))
}

/// A message as a broker keeps it.
#[derive(Debug, PartialEq)]
struct Stored {
    /// Without its properties.
    message: Message,
    /// As AMQP encodes them.
    properties: Vec<u8>,
}

impl Stored {
    fn new(message: MessageRef<'_>, properties: Vec<u8>) -> Self {
        let message = Message {
            routing_key: Bytes::copy_from_slice(message.routing_key),
            body: Bytes::copy_from_slice(message.body),
            message_id: message.message_id.map(Bytes::copy_from_slice),
            delivery_mode: message.delivery_mode.map(u32::from),
            mechanism: message.mechanism.into(),
            properties: None,
            delay_ms: message.delay_ms,
        };
        Self {
            message,
            properties,
        }
    }

    fn read(bytes: &[u8]) -> Result<Self, Error> {
        let mut properties = Vec::new();
        let message = to_amqp(bytes, &mut properties);
        assert_eq!(message.is_err(), properties.is_empty());
        Ok(Self::new(message?, properties))
    }

    /// What [`read`](Self::read) should give; `None` if the message is over a limit.
    fn expect(message: &Message) -> Option<Self> {
        let message = message.as_message_ref().ok()?;
        message.check().ok()?;
        let from = message.properties.cloned().unwrap_or_default();
        let headers = from.headers.as_ref().map(|headers| {
            reached("headers");
            amqp::Table::try_from(headers)
                .expect("it was checked")
                .to_bytes()
        });
        let mut properties = Vec::new();
        amqp::Properties {
            content_type: from.content_type.as_deref(),
            content_encoding: from.content_encoding.as_deref(),
            headers: headers.as_deref().map(RawTable::new),
            delivery_mode: message.delivery_mode,
            priority: from.priority.map(|priority| priority as u8),
            correlation_id: from.correlation_id.as_deref(),
            reply_to: from.reply_to.as_deref(),
            expiration: from.expiration.as_deref(),
            message_id: message.message_id,
            timestamp: from.timestamp,
            kind: from.r#type.as_deref(),
            user_id: from.user_id.as_deref(),
            app_id: from.app_id.as_deref(),
            cluster_id: from.cluster_id.as_deref(),
        }
        .encode(&mut properties);
        Some(Self::new(message, properties))
    }

    /// Writes it out as the broker does, and requires that prost reads the same message.
    fn deliver(&self) {
        reached("delivered message");
        let message = self.message.as_message_ref().expect("it was checked");
        let stored = StoredDelivery {
            tag: message.delay_ms,
            redelivered: true,
            exchange: message.routing_key,
            routing_key: message.routing_key,
            properties: &self.properties,
            body: message.body,
            mechanism: message.mechanism,
        };
        let mut wire = BytesMut::new();
        let mut frame = DeliveryFrame::deliver(&Deliver::default(), &mut wire);
        frame.push(&stored, true);
        assert!(frame.finish().is_empty());
        let (_, deliveries) = split(whole(Response::decode(&mut wire, MAX_FRAME_BYTES)));
        assert_eq!(encoded(&deliveries), encoded(&[stored.to_delivery()]));
        let delivered = Message {
            delay_ms: deliveries[0].tag,
            ..deliveries[0].message.clone().expect("it has a message")
        };
        assert_eq!(Self::expect(&delivered).as_ref(), Some(self));
    }
}

/// Takes a frame's deliveries out of it.
pub(crate) fn split(mut response: Response) -> (Response, Vec<Delivery>) {
    let deliveries = match &mut response {
        Response::Deliver(frame) => std::mem::take(&mut frame.deliveries),
        Response::PullOk(frame) => std::mem::take(&mut frame.deliveries),
        _ => Vec::new(),
    };
    (response, deliveries)
}

/// What a client sees of deliveries, as bytes, since a NaN does not equal itself.
fn encoded(deliveries: &[Delivery]) -> Vec<Vec<u8>> {
    let encode = |delivery: &Delivery| {
        let mut delivery = delivery.clone();
        delivery.message.get_or_insert_default().delay_ms = 0;
        delivery.encode_to_vec()
    };
    deliveries.iter().map(encode).collect()
}

fn response(wire: &[u8]) {
    let expected = Response::decode(&mut wire.into(), MAX_FRAME_BYTES);
    let found = Received::decode(&mut wire.into(), MAX_FRAME_BYTES);
    match (expected, found) {
        (Ok(None), Ok(None)) | (Err(_), Err(_)) => {}
        (Ok(Some(expected)), Ok(Some(found))) => same_response(expected, &found),
        (Ok(Some(expected)), Err(error)) if !error.ends_connection() => {
            reached("refused delivery");
            let mut wire = BytesMut::new();
            expected.encode(&mut wire);
            let (_, deliveries) = split(expected);
            let mut messages = deliveries.iter().flat_map(|delivery| &delivery.message);
            assert_eq!(
                Received::decode(&mut wire, MAX_FRAME_BYTES).is_ok(),
                messages.all(|message| message.as_message_ref().is_ok())
            );
        }
        (Err(error), Ok(Some(_))) if is_too_deep(&error) => {}
        (expected, found) => panic!("{found:?} for {expected:?}"),
    }
}

fn same_response(expected: Response, Received { response, batch }: &Received) {
    reached("response");
    let (head, deliveries) = split(expected);
    let [mut expected, mut found] = [(); 2].map(|()| Vec::new());
    head.encode(&mut expected);
    response.encode(&mut found);
    assert_eq!(found, expected);
    let part = |span: Span| batch.bytes.slice(span.range());
    let found = batch.deliveries.iter().map(|spans| {
        reached("received delivery");
        Delivery {
            tag: spans.tag,
            redelivered: spans.redelivered,
            exchange: part(spans.exchange),
            message: Some(Message {
                routing_key: part(spans.routing_key),
                body: part(spans.body),
                message_id: spans.message_id.map(part),
                delivery_mode: spans.delivery_mode.map(u32::from),
                mechanism: to_wire::mechanism(spans.mechanism).into(),
                properties: spans
                    .properties
                    .clone()
                    .map(|all| to_wire::properties(*all).into()),
                delay_ms: 0,
            }),
        }
    });
    assert_eq!(encoded(&found.collect::<Vec<_>>()), encoded(&deliveries));
}
