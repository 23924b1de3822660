//! Turns frames into requests.
//!
//! Requests borrow their data, and some of that data has to be built first: the AMQP encoding of
//! the properties, and the decoded form of the rarer frames. So a pass collects that data in the
//! decoder while it lists the requests. It adds the references at its end, when the data can no
//! longer move.

use bytes::BytesMut;
use mq_proto::native::{
    self, Error, Frame, MAX_BATCH_MESSAGES, MAX_FRAME_BYTES, MessageRef, PublishRef, check_name,
};

use super::commands;
use super::tokens::{Origin, Tokens};
use crate::connection_task::{self, Decoded};
use crate::core::{
    BrokerError, Command, ConsumeMode, Envelope, Feedback, Message, Request, SHARED_BYTES, Token,
};

/// Scratch space that a burst has grown beyond this many items is not kept.
const KEPT_ITEMS: usize = 256 << 10;

const FEEDBACK: Feedback = Feedback {
    return_unroutable: false,
    confirm: true,
};

#[derive(Default)]
pub(crate) struct Decoder {
    tokens: Tokens,
    /// The property lists of this pass's messages, end to end.
    properties: Vec<u8>,
    /// The length of each property list.
    property_lens: Vec<u32>,
    /// The size of this pass's large messages.
    copied_bytes: usize,
    /// This pass's other frames, each with the index of its request.
    frames: Vec<(usize, native::Request)>,
    /// After a fault in the framing, nothing more can be understood.
    broken: bool,
}

/// About how much larger a message is in the store than on the wire, where a batch shares its exchange.
const STORED_EXTRA_BYTES: usize = 32;

impl connection_task::Decoder for Decoder {
    fn decode<'a>(&'a mut self, input: &'a mut BytesMut) -> Decoded<'a> {
        let mut requests = Vec::new();
        let mut rest = &input[..];
        self.finish_pass();
        while !self.broken {
            let whole_frames = requests.len();
            match self.next_frame(rest, &mut requests) {
                Ok(Some(len)) => rest = &rest[len..],
                Ok(None) => break,
                Err(fault) => {
                    // No part of a bad frame takes effect.
                    requests.truncate(whole_frames);
                    requests.push(Request {
                        channel: 0,
                        token: Token::default(),
                        quiet: true,
                        command: Command::Abort(fault.into()),
                    });
                    self.broken = true;
                }
            }
        }
        let consumed = input.len() - if self.broken { 0 } else { rest.len() };
        self.fill_in(&mut requests);
        Decoded {
            bytes: consumed.saturating_sub(self.copied_bytes) + requests.len() * STORED_EXTRA_BYTES,
            requests,
            consumed,
            scratch_bytes: self.properties.len() + self.copied_bytes,
            finished: false,
        }
    }

    fn finish_pass(&mut self) {
        self.properties.clear();
        self.properties.shrink_to(KEPT_ITEMS);
        self.property_lens.clear();
        self.property_lens.shrink_to(KEPT_ITEMS / size_of::<u32>());
        self.copied_bytes = 0;
        self.frames = Vec::new();
    }
}

impl Decoder {
    pub(super) fn new(tokens: Tokens) -> Self {
        Self {
            tokens,
            ..Self::default()
        }
    }

    /// Returns the length of the frame that it has read, if there was a whole one.
    fn next_frame<'a>(
        &mut self,
        input: &'a [u8],
        requests: &mut Vec<Request<'a>>,
    ) -> Result<Option<usize>, Error> {
        let Some(frame) = Frame::parse(input, MAX_FRAME_BYTES)? else {
            return Ok(None);
        };
        if let Some(publish) = PublishRef::parse(frame)? {
            self.publish(&publish, requests)?;
            return Ok(Some(frame.wire_len()));
        }
        let request = native::Request::parse(frame)?;
        // A heartbeat has no ids, and needs no request.
        if let Some((request_id, channel_id)) = request.ids() {
            let (channel, token) = self.tokens.issue(Origin {
                request_id,
                channel_id,
                is_cancel: matches!(request, native::Request::Cancel(_)),
            });
            self.frames.push((requests.len(), request));
            requests.push(Request {
                channel,
                token,
                quiet: false,
                command: Command::Ping,
            });
        }
        Ok(Some(frame.wire_len()))
    }

    fn publish<'a>(
        &mut self,
        publish: &PublishRef<'a>,
        requests: &mut Vec<Request<'a>>,
    ) -> Result<(), Error> {
        let origin = Origin::new(publish.request_id, publish.channel_id);
        let (channel, token) = self.tokens.issue(origin);
        let request = |command, quiet| Request {
            channel,
            token,
            quiet,
            command,
        };
        if let Err(error) = check_batch(publish) {
            requests.push(request(Command::Refuse(error), false));
            return Ok(());
        }
        requests.reserve(publish.count + 1);
        publish.each_message(|bytes| {
            let start = self.properties.len();
            let command = match native::to_amqp(bytes, &mut self.properties) {
                // Copied here, so that the core can share it and copies nothing under its lock.
                Ok(message) if message.body.len() >= SHARED_BYTES => {
                    let envelope = Envelope::new(&Message {
                        properties: &self.properties[start..],
                        ..without_properties(publish.exchange, &message)
                    });
                    self.properties.truncate(start);
                    self.copied_bytes += envelope.len();
                    Command::PublishEnvelope(envelope.into(), FEEDBACK)
                }
                Ok(message) => {
                    let len = self.properties.len() - start;
                    self.property_lens.push(len as u32);
                    Command::Publish(without_properties(publish.exchange, &message), FEEDBACK)
                }
                Err(fault) if fault.ends_connection() => return Err(fault),
                Err(fault) => Command::RefusePublish(fault.into()),
            };
            requests.push(request(command, true));
            Ok(())
        })?;
        requests.push(request(Command::Confirm, false));
        Ok(())
    }

    fn fill_in<'a>(&'a self, requests: &mut [Request<'a>]) {
        let messages = requests
            .iter_mut()
            .filter_map(|request| match &mut request.command {
                Command::Publish(message, _) => Some(message),
                _ => None,
            });
        let mut rest = &self.properties[..];
        for (message, &len) in messages.zip(&self.property_lens) {
            (message.properties, rest) = rest.split_at(len as usize);
        }
        for (index, frame) in &self.frames {
            requests[*index].command = commands::command(frame).unwrap_or_else(Command::Refuse);
        }
    }
}

fn check_batch(publish: &PublishRef<'_>) -> Result<(), BrokerError> {
    commands::check_channel(publish.channel_id)?;
    check_name("exchange name", publish.exchange)?;
    match publish.count {
        ..=MAX_BATCH_MESSAGES => Ok(()),
        count => Err(BrokerError::precondition(format_args!(
            "a batch of {count} messages is over the limit of {MAX_BATCH_MESSAGES}"
        ))),
    }
}

#[inline]
fn without_properties<'a>(exchange: &'a str, message: &MessageRef<'a>) -> Message<'a> {
    Message {
        exchange: exchange.as_bytes(),
        routing_key: message.routing_key,
        properties: &[],
        body: message.body,
        delay_ms: message.delay_ms,
        source: None,
        persistent: matches!(message.delivery_mode, None | Some(2)),
        consume_mode: match message.mechanism {
            native::Mechanism::Both => ConsumeMode::Both,
            native::Mechanism::Push => ConsumeMode::Push,
            native::Mechanism::Pull => ConsumeMode::Pull,
        },
    }
}
