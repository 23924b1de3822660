//! Puts a message together from its method, header and body frames.

use mq_proto::amqp::{ContentHeader, Frame, FrameKind, Properties, ReplyCode};

use crate::core::{BrokerError, Envelope, Message, PartialEnvelope, check_message_size};

/// The exchange and routing key of a `basic.publish`.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
}

/// Checks a content header, and returns the message without its body, and the body's size.
#[inline]
pub(super) fn read_header<'a>(
    address: Address<'a>,
    payload: &'a [u8],
) -> Result<(Message<'a>, u64), BrokerError> {
    let header = ContentHeader::decode(payload)?;
    let properties = Properties::decode(header.properties)?;
    // Consumers get these bytes as they are, and a bad table would end their connections.
    if let Some(headers) = properties.headers {
        headers.validate()?;
    }
    let message = Message {
        exchange: address.exchange,
        routing_key: address.routing_key,
        properties: header.properties,
        persistent: properties.delivery_mode == Some(2),
        ..Message::default()
    };
    Ok((message, header.body_size))
}

pub(super) fn unexpected(what: &str) -> BrokerError {
    BrokerError::new(ReplyCode::UnexpectedFrame, what)
}

/// A message that does not lie in the input in one piece.
pub(super) enum Partial {
    AwaitsHeader {
        exchange: Vec<u8>,
        routing_key: Vec<u8>,
    },
    AwaitsBody {
        envelope: PartialEnvelope,
        missing: u64,
    },
    /// The publish has the `immediate` flag. It is refused once its header says how much to skip.
    Immediate,
    /// The publish has been refused, and its remaining frames are skipped.
    Refused { missing: u64 },
}

pub(super) enum Progress {
    Incomplete(Partial),
    Complete(Envelope),
    Refused(BrokerError, Partial),
    Skipped,
}

impl Partial {
    pub(super) fn new(address: Address<'_>) -> Self {
        Self::AwaitsHeader {
            exchange: address.exchange.to_vec(),
            routing_key: address.routing_key.to_vec(),
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::AwaitsBody { envelope, .. } => envelope.len(),
            _ => 0,
        }
    }

    /// Takes the channel's next frame. A failure ends the connection.
    pub(super) fn advance(self, frame: Frame<'_>, max_size: u64) -> Result<Progress, BrokerError> {
        let length = frame.payload.len() as u64;
        // The core decides what a refusal does, since it is ignored on a channel that is closing.
        let refuse_header = |error| {
            let missing = ContentHeader::decode(frame.payload)?.body_size;
            Ok(Progress::Refused(error, Self::Refused { missing }))
        };
        let (envelope, missing) = match (self, frame.kind) {
            (
                Self::AwaitsHeader {
                    exchange,
                    routing_key,
                },
                FrameKind::Header,
            ) => {
                let address = Address {
                    exchange: &exchange,
                    routing_key: &routing_key,
                };
                let checked = read_header(address, frame.payload).and_then(|(message, size)| {
                    check_message_size(size, max_size).map(|()| (message, size))
                });
                match checked {
                    Ok((message, missing)) => (PartialEnvelope::new(&message), missing),
                    Err(error) => return refuse_header(error),
                }
            }
            (Self::Immediate, FrameKind::Header) => {
                return refuse_header(BrokerError::not_implemented("immediate=true"));
            }
            (Self::AwaitsHeader { .. } | Self::Immediate, _) => {
                return Err(unexpected(
                    "expected content header for class 60, got non content header frame instead",
                ));
            }
            (
                Self::AwaitsBody {
                    mut envelope,
                    missing,
                },
                FrameKind::Body,
            ) if length <= missing => {
                envelope.extend_body(frame.payload, missing as usize);
                (envelope, missing - length)
            }
            (Self::AwaitsBody { .. }, FrameKind::Body) => {
                return Err(unexpected(
                    "content body is longer than its header announced",
                ));
            }
            (Self::Refused { missing }, FrameKind::Body) if length < missing => {
                return Ok(Progress::Incomplete(Self::Refused {
                    missing: missing - length,
                }));
            }
            (Self::Refused { .. }, FrameKind::Body) => return Ok(Progress::Skipped),
            _ => {
                return Err(unexpected(
                    "expected content body, got non content body frame instead",
                ));
            }
        };
        Ok(if missing == 0 {
            Progress::Complete(envelope.finish())
        } else {
            Progress::Incomplete(Self::AwaitsBody { envelope, missing })
        })
    }
}
