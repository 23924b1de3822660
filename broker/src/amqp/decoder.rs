//! Turns frames into requests.

use bytes::BytesMut;
use foldhash::{HashMap, HashSet};
use mq_proto::amqp::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::content::{self, Address, Partial, Progress, unexpected};
use super::methods::{self, token};
use super::negotiated::Negotiated;
use crate::connection_task::{self, Decoded};
use crate::core::{
    BrokerError, ChannelNumber, Command, Feedback, MAX_BODY_BYTES, Message, Request, Tags,
};

/// The most that a connection's half-received messages may hold together.
const MAX_PARTIAL_BYTES: usize = 2 * MAX_BODY_BYTES as usize;

pub(crate) struct Decoder {
    negotiated: Negotiated,
    channels: Channels,
    /// After a fault in the framing, nothing more can be understood.
    broken: bool,
    /// The core has ended the connection.
    is_closing: bool,
    closing: Closing,
}

/// The client's part of the close handshake. The core takes no request from a connection that it
/// has ended, so only the decoder sees the whole handshake.
#[derive(Default)]
struct Closing {
    /// How many `connection.close` methods the client has sent.
    closes: u64,
    /// The client has sent `connection.close-ok`.
    has_answered: bool,
}

#[derive(Default)]
struct Channels {
    /// The channels in confirm mode.
    confirming: HashSet<ChannelNumber>,
    /// The channels in the middle of a message, each with that message's `mandatory` flag.
    partial: HashMap<ChannelNumber, (Partial, bool)>,
    partial_bytes: usize,
}

impl Decoder {
    pub(super) fn new(negotiated: Negotiated) -> Self {
        Self {
            negotiated,
            channels: Channels::default(),
            broken: false,
            is_closing: false,
            closing: Closing::default(),
        }
    }
}

impl connection_task::Decoder for Decoder {
    fn decode<'a>(&'a mut self, input: &'a mut BytesMut) -> Decoded<'a> {
        let mut pass = Pass {
            negotiated: &self.negotiated,
            channels: &mut self.channels,
            rest: input,
            requests: Vec::new(),
            publisher: None,
            method: MethodId::default(),
            closing: &mut self.closing,
        };
        if !self.broken {
            let outcome = if self.is_closing {
                pass.skip_to_close()
            } else {
                pass.run()
            };
            pass.end_publishes();
            if let Err(error) = outcome {
                pass.push(0, Command::Abort(error), true);
                self.broken = true;
            }
        }
        if self.is_closing && pass.closing.closes > 0 {
            pass.closing.closes -= 1;
            pass.method = MethodId::CONNECTION_CLOSE;
            pass.push(0, Command::CloseConnection, false);
        }
        let consumed = input.len() - if self.broken { 0 } else { pass.rest.len() };
        Decoded {
            requests: pass.requests,
            consumed,
            bytes: consumed,
            scratch_bytes: 0,
            finished: pass.closing.has_answered,
        }
    }

    fn held_bytes(&self) -> usize {
        self.channels.partial_bytes
    }

    fn begin_close(&mut self) {
        self.is_closing = true;
        self.channels = Channels::default();
    }

    fn is_broken(&self) -> bool {
        self.broken
    }
}

/// One pass over the input.
struct Pass<'a> {
    negotiated: &'a Negotiated,
    channels: &'a mut Channels,
    rest: &'a [u8],
    requests: Vec<Request<'a>>,
    /// The channel of the latest publishes, and whether it is in confirm mode.
    publisher: Option<(ChannelNumber, bool)>,
    /// The method that is being read, for a refusal to name.
    method: MethodId,
    closing: &'a mut Closing,
}

impl<'a> Pass<'a> {
    fn run(&mut self) -> Result<(), BrokerError> {
        loop {
            let start = self.rest;
            self.method = MethodId::default();
            let Some(frame) = self.next_frame()? else {
                return Ok(());
            };
            match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, 0) if frame.payload.is_empty() => {}
                (FrameKind::Heartbeat, 0) => {
                    let reason = "a heartbeat frame has a payload";
                    return Err(BrokerError::new(ReplyCode::FrameError, reason));
                }
                (FrameKind::Heartbeat, _) => {
                    return Err(unexpected("heartbeat frame on a channel other than 0"));
                }
                _ if !self.channels.partial.is_empty() && self.continue_message(frame)? => {}
                (FrameKind::Method, channel) => {
                    if !self.method(channel, frame.payload)? {
                        self.rest = start;
                        return Ok(());
                    }
                }
                _ => {
                    return Err(unexpected(
                        "expected method frame, got non method frame instead",
                    ));
                }
            }
        }
    }

    /// Skips all frames but `connection.close` and `connection.close-ok`.
    fn skip_to_close(&mut self) -> Result<(), BrokerError> {
        while let Some(frame) = self.next_frame()? {
            if (frame.kind, frame.channel) == (FrameKind::Method, 0) {
                match Method::decode(frame.payload) {
                    Ok(Method::ConnectionClose { .. }) => self.closing.closes += 1,
                    Ok(Method::ConnectionCloseOk {}) => self.closing.has_answered = true,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn next_frame(&mut self) -> Result<Option<Frame<'a>>, BrokerError> {
        let frame = Frame::parse(self.rest, self.negotiated.frame_max)?;
        self.rest = &self.rest[frame.map_or(0, |frame| frame.wire_len())..];
        Ok(frame)
    }

    /// Returns false if the frames that belong to the method have yet to arrive.
    #[inline]
    fn method(&mut self, channel: ChannelNumber, payload: &'a [u8]) -> Result<bool, BrokerError> {
        let method = Method::decode(payload)?;
        self.method = method.id();
        let translated = match method {
            _ if channel == 0 => {
                self.closing.closes += u64::from(self.method == MethodId::CONNECTION_CLOSE);
                methods::connection_command(method).map(|command| (command, false))
            }
            Method::BasicPublish {
                immediate: true, ..
            } => {
                self.channels
                    .partial
                    .insert(channel, (Partial::Immediate, false));
                return Ok(true);
            }
            Method::BasicPublish {
                exchange,
                routing_key,
                mandatory,
                ..
            } => {
                let address = Address {
                    exchange,
                    routing_key,
                };
                return self.begin_message(channel, address, mandatory);
            }
            _ => methods::channel_command(method, &self.negotiated.vhost),
        };
        let (command, quiet) = translated.unwrap_or_else(|error| (Command::Refuse(error), true));

        // Consecutive acknowledgements are merged, since the core settles a range as cheaply as one
        // tag.
        if let Command::Settle(Tags::Each(tags), settlement) = &command
            && let Some(last) = self.requests.last_mut()
            && let Command::Settle(Tags::Each(earlier), same) = &mut last.command
            && (last.channel, last.token, &*same, earlier.end)
                == (channel, token(self.method), settlement, tags.start)
        {
            earlier.end = tags.end;
            return Ok(true);
        }
        if !matches!(command, Command::Settle(..)) {
            self.end_publishes();
        }
        match method {
            Method::ConfirmSelect { .. } => _ = self.channels.confirming.insert(channel),
            Method::ChannelOpen {} | Method::ChannelClose { .. } | Method::ChannelCloseOk {} => {
                _ = self.channels.confirming.remove(&channel)
            }
            _ => {}
        }
        self.push(channel, command, quiet);
        Ok(true)
    }

    /// Nearly every message is three consecutive frames, and is borrowed from the input without a
    /// copy.
    #[inline]
    fn begin_message(
        &mut self,
        channel: ChannelNumber,
        address: Address<'a>,
        mandatory: bool,
    ) -> Result<bool, BrokerError> {
        let after_method = self.rest;
        let Some(header) = self.next_frame()? else {
            return Ok(false);
        };
        if (header.kind, header.channel) == (FrameKind::Header, channel)
            && let Ok((message, size)) = content::read_header(address, header.payload)
        {
            let body = match size {
                0 => Some(&[][..]),
                _ if size > self.negotiated.frame_max.into() => None,
                _ => match self.next_frame()? {
                    Some(Frame {
                        kind: FrameKind::Body,
                        channel: same,
                        payload,
                    }) if same == channel => Some(payload),
                    Some(_) => None,
                    None => return Ok(false),
                },
            };
            if let Some(body) = body.filter(|body| body.len() as u64 == size) {
                let feedback = self.note_publish(channel, mandatory);
                let message = Message { body, ..message };
                self.push(channel, Command::Publish(message, feedback), true);
                return Ok(true);
            }
        }
        self.rest = after_method;
        self.channels
            .partial
            .insert(channel, (Partial::new(address), mandatory));
        Ok(true)
    }

    /// Returns false if the frame's channel is not in the middle of a message.
    fn continue_message(&mut self, frame: Frame<'a>) -> Result<bool, BrokerError> {
        let channel = frame.channel;
        let (partial, mandatory) = match self.channels.partial.remove(&channel) {
            // A client that has seen the refusal may leave the rest of the body out.
            Some((Partial::Refused { .. }, _)) if frame.kind == FrameKind::Method => {
                return Ok(false);
            }
            Some(found) => found,
            None => return Ok(false),
        };
        self.method = MethodId::BASIC_PUBLISH;
        self.channels.partial_bytes -= partial.held_bytes();
        let partial = match partial.advance(frame, self.negotiated.max_message_size)? {
            Progress::Incomplete(partial) => partial,
            Progress::Refused(error, partial) => {
                self.end_publishes();
                self.push(channel, Command::Refuse(error), true);
                partial
            }
            Progress::Complete(envelope) => {
                let feedback = self.note_publish(channel, mandatory);
                self.push(
                    channel,
                    Command::PublishEnvelope(envelope.into(), feedback),
                    true,
                );
                return Ok(true);
            }
            Progress::Skipped => return Ok(true),
        };
        self.channels.partial_bytes += partial.held_bytes();
        self.channels.partial.insert(channel, (partial, mandatory));
        match self.channels.partial_bytes {
            ..=MAX_PARTIAL_BYTES => Ok(true),
            _ => Err(BrokerError::new(
                ReplyCode::ResourceError,
                format_args!("unfinished messages hold over {MAX_PARTIAL_BYTES} bytes"),
            )),
        }
    }

    #[inline]
    fn note_publish(&mut self, channel: ChannelNumber, mandatory: bool) -> Feedback {
        if self.publisher.is_some_and(|(latest, _)| latest != channel) {
            self.end_publishes();
        }
        let (_, confirm) = *self
            .publisher
            .get_or_insert_with(|| (channel, self.channels.confirming.contains(&channel)));
        Feedback {
            return_unroutable: mandatory,
            confirm,
        }
    }

    /// Asks for one confirm for the latest publishes.
    fn end_publishes(&mut self) {
        if let Some((channel, true)) = self.publisher.take() {
            self.push(channel, Command::Confirm, false);
        }
    }

    #[inline]
    fn push(&mut self, channel: ChannelNumber, command: Command<'a>, quiet: bool) {
        self.requests.push(Request {
            channel,
            token: token(self.method),
            quiet,
            command,
        });
    }
}
