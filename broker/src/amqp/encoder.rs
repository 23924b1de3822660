//! Turns events into frames.

use bytes::{Bytes, BytesMut};
use mq_proto::amqp::{
    ContentHeader, FRAME_END, FRAME_OVERHEAD, Frame, FrameKind, Method, MethodId, ReplyCode,
    short_text,
};

use super::methods::method_of;
use super::negotiated::Negotiated;
use crate::connection_task::{self, Output};
use crate::core::{Answer, BrokerError, ChannelNumber, Confirmed, Event, EventKind, Message};

pub(crate) struct Encoder {
    negotiated: Negotiated,
}

pub(super) fn close_connection(
    error: &BrokerError,
    MethodId { class, method }: MethodId,
    out: &mut BytesMut,
) {
    let text = error.to_string();
    Method::ConnectionClose {
        reply_code: error.code.code(),
        reply_text: short_text(&text),
        class_id: class,
        method_id: method,
    }
    .encode(0, out);
}

impl connection_task::Encoder for Encoder {
    const AWAITS_ANSWER: bool = true;

    fn encode(&mut self, Event { channel, kind }: Event, out: &mut Output) {
        let buffer = out.buffer();
        match kind {
            EventKind::Delivered {
                consumer,
                deliveries,
            } => {
                for delivery in deliveries {
                    let message = delivery.message();
                    Method::BasicDeliver {
                        consumer_tag: consumer.as_bytes(),
                        delivery_tag: delivery.tag,
                        redelivered: delivery.redelivered,
                        exchange: message.exchange,
                        routing_key: message.routing_key,
                    }
                    .encode(channel, out.buffer());
                    self.content(channel, &message, &delivery.envelope, out);
                }
            }
            EventKind::Confirmed(_, confirmed) => confirm(channel, &confirmed, buffer),
            EventKind::Answered(token, answer) => {
                self.answer(channel, method_of(token), answer, out)
            }
            EventKind::Returned(envelope) => {
                let message = Message::from_envelope(&envelope);
                Method::BasicReturn {
                    reply_code: ReplyCode::NoRoute.code(),
                    reply_text: ReplyCode::NoRoute.name().as_bytes(),
                    exchange: message.exchange,
                    routing_key: message.routing_key,
                }
                .encode(channel, buffer);
                self.content(channel, &message, &envelope, out);
            }
            EventKind::ChannelClosed(token, error) | EventKind::Refused(token, error) => {
                tracing::info!(channel, reason = error.to_string(), "closing a channel");
                let MethodId { class, method } = method_of(token);
                let text = error.to_string();
                Method::ChannelClose {
                    reply_code: error.code.code(),
                    reply_text: short_text(&text),
                    class_id: class,
                    method_id: method,
                }
                .encode(channel, buffer);
            }
            EventKind::ConnectionAborted(token, error) => {
                close_connection(&error, method_of(token), buffer)
            }
            EventKind::ConnectionClosed(_) => Method::ConnectionCloseOk {}.encode(0, buffer),
            EventKind::ConsumerCancelled(tag, _) if self.negotiated.wants_cancel => {
                Method::BasicCancel {
                    consumer_tag: tag.as_bytes(),
                    no_wait: true,
                }
                .encode(channel, buffer);
            }
            EventKind::Blocked(reason) if self.negotiated.wants_blocked => {
                let reason = reason.as_bytes();
                Method::ConnectionBlocked { reason }.encode(0, buffer)
            }
            EventKind::Unblocked if self.negotiated.wants_blocked => {
                Method::ConnectionUnblocked {}.encode(0, buffer)
            }
            EventKind::ConsumerCancelled(..) | EventKind::Blocked(_) | EventKind::Unblocked => {}
        }
    }

    fn heartbeat(&mut self, out: &mut Output) {
        Frame::HEARTBEAT.encode(out.buffer());
    }
}

impl Encoder {
    pub(super) fn new(negotiated: Negotiated) -> Self {
        Self { negotiated }
    }

    #[inline]
    fn content(
        &self,
        channel: ChannelNumber,
        message: &Message<'_>,
        envelope: &Bytes,
        out: &mut Output,
    ) {
        ContentHeader {
            body_size: message.body.len() as u64,
            properties: message.properties,
        }
        .encode(channel, out.buffer());
        let max_body_frame = self.negotiated.frame_max as usize - FRAME_OVERHEAD;
        for part in message.body.chunks(max_body_frame) {
            Frame::encode_head(FrameKind::Body, channel, part.len(), out.buffer());
            out.put_slice_of(envelope, part);
            out.buffer().extend_from_slice(&[FRAME_END]);
        }
    }

    fn answer(&self, channel: ChannelNumber, request: MethodId, answer: Answer, out: &mut Output) {
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let method = match (&answer, request) {
            (Answer::Pulled { deliveries, left }, _) => match deliveries.first() {
                None => Method::BasicGetEmpty {},
                Some(delivery) => {
                    let message = delivery.message();
                    Method::BasicGetOk {
                        delivery_tag: delivery.tag,
                        redelivered: delivery.redelivered,
                        exchange: message.exchange,
                        routing_key: message.routing_key,
                        message_count: count(*left),
                    }
                    .encode(channel, out.buffer());
                    return self.content(channel, &message, &delivery.envelope, out);
                }
            },
            (
                Answer::Queue {
                    name,
                    messages,
                    consumers,
                },
                _,
            ) => Method::QueueDeclareOk {
                queue: name.as_bytes(),
                message_count: count(*messages),
                consumer_count: count(*consumers as u64),
            },
            (Answer::Removed(messages), MethodId::QUEUE_PURGE) => Method::QueuePurgeOk {
                message_count: count(*messages),
            },
            (Answer::Removed(messages), _) => Method::QueueDeleteOk {
                message_count: count(*messages),
            },
            (Answer::Consumer(tag), MethodId::BASIC_CONSUME) => Method::BasicConsumeOk {
                consumer_tag: tag.as_bytes(),
            },
            (Answer::Consumer(tag), _) => Method::BasicCancelOk {
                consumer_tag: tag.as_bytes(),
            },
            (Answer::Done | Answer::Page(_) | Answer::Redriven(_), request) => {
                match done(request) {
                    Some(method) => method,
                    None => return,
                }
            }
        };
        method.encode(channel, out.buffer());
    }
}

/// The reply to a request that has nothing to report.
fn done(request: MethodId) -> Option<Method<'static>> {
    Some(match request {
        MethodId::CONNECTION_UPDATE_SECRET => Method::ConnectionUpdateSecretOk {},
        MethodId::CHANNEL_OPEN => Method::ChannelOpenOk {},
        MethodId::CHANNEL_FLOW => Method::ChannelFlowOk { active: true },
        MethodId::CHANNEL_CLOSE => Method::ChannelCloseOk {},
        MethodId::ACCESS_REQUEST => Method::AccessRequestOk { ticket: 1 },
        MethodId::EXCHANGE_DECLARE => Method::ExchangeDeclareOk {},
        MethodId::EXCHANGE_DELETE => Method::ExchangeDeleteOk {},
        MethodId::EXCHANGE_BIND => Method::ExchangeBindOk {},
        MethodId::EXCHANGE_UNBIND => Method::ExchangeUnbindOk {},
        MethodId::QUEUE_BIND => Method::QueueBindOk {},
        MethodId::QUEUE_UNBIND => Method::QueueUnbindOk {},
        MethodId::BASIC_QOS => Method::BasicQosOk {},
        MethodId::BASIC_RECOVER => Method::BasicRecoverOk {},
        MethodId::CONFIRM_SELECT => Method::ConfirmSelectOk {},
        MethodId::TX_SELECT => Method::TxSelectOk {},
        MethodId::TX_COMMIT => Method::TxCommitOk {},
        MethodId::TX_ROLLBACK => Method::TxRollbackOk {},
        _ => return None,
    })
}

/// Confirms publishes by their numbers. An unroutable message is acknowledged like a stored one.
fn confirm(channel: ChannelNumber, confirmed: &Confirmed, out: &mut BytesMut) {
    let first = confirmed.earlier + 1;
    let last = confirmed.earlier + u64::from(confirmed.count);
    let refused = confirmed
        .not_stored
        .iter()
        .filter(|(_, error)| error.code != ReplyCode::NoRoute);
    let mut next = first;
    for nacked in refused
        .map(|(index, _)| first + u64::from(*index))
        .chain([last + 1])
    {
        if next < nacked {
            Method::BasicAck {
                delivery_tag: nacked - 1,
                multiple: nacked - next > 1,
            }
            .encode(channel, out);
        }
        if nacked <= last {
            Method::BasicNack {
                delivery_tag: nacked,
                multiple: false,
                requeue: false,
            }
            .encode(channel, out);
        }
        next = nacked + 1;
    }
}
