//! Moves the deliveries of one connection to the source. Each is held until the destination has
//! confirmed it, and only then acknowledged.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use mq_proto::amqp::{ContentHeader, FrameKind, Method, MethodId};
use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::end::{End, Source, declaration};
use super::forward::{self, Forwarder};
use super::status::Status;
use crate::amqp_client::{CHANNEL, Error, check_open};

/// The source is not read while this much is held.
const MAX_HELD_BYTES: usize = 4 << 20;
/// No broker takes a larger message.
const MAX_BODY_BYTES: u64 = 512 << 20;
const TICK: Duration = Duration::from_millis(500);

#[derive(thiserror::Error, Debug)]
pub(super) enum Failure {
    #[error("at the source, {0}")]
    Source(Error),
    #[error("at the destination, {0}")]
    Destination(Error),
}

pub(super) struct Transfer<'a> {
    source: Source,
    forwarder: &'a Forwarder<'a>,
    status: &'a Mutex<Status>,
    /// The delivery that is arriving: its tag, and how much of its body is missing once that is known.
    arriving: Option<(u64, Option<u64>)>,
    frames: BytesMut,
    /// The frames of each message that is not confirmed, by its delivery tag.
    held: BTreeMap<u64, Bytes>,
    held_bytes: usize,
    /// Nothing has been delivered since the last tick.
    is_idle: bool,
    ticks: Interval,
}

/// One connection to the destination.
struct Destination {
    end: End,
    /// The delivery tag of each publish that is not answered, by its number.
    unanswered: BTreeMap<u64, u64>,
    published: u64,
    has_refused: bool,
}

impl Destination {
    fn publish(&mut self, tag: u64, frames: &[u8]) {
        self.published += 1;
        self.unanswered.insert(self.published, tag);
        self.end.wire.output().extend_from_slice(frames);
    }

    /// Adds the delivery tags of the messages that have been confirmed.
    fn read(&mut self, confirmed: &mut Vec<u64>) -> Result<(), Error> {
        while let Some(frame) = self.end.wire.next_frame()? {
            if frame.kind != FrameKind::Method {
                continue;
            }
            match Method::decode(frame.payload)? {
                method @ (Method::BasicAck {
                    delivery_tag,
                    multiple,
                }
                | Method::BasicNack {
                    delivery_tag,
                    multiple,
                    ..
                }) => {
                    let numbers = if multiple { 0 } else { delivery_tag }..=delivery_tag;
                    let answered = self
                        .unanswered
                        .extract_if(numbers, |_, _| true)
                        .map(|(_, tag)| tag);
                    if method.id() == MethodId::BASIC_ACK {
                        confirmed.extend(answered);
                    } else {
                        self.has_refused |= answered.count() > 0;
                    }
                }
                // This comes before the message's confirm.
                Method::BasicReturn { .. } => {
                    return Err(Error::Unexpected("no longer has the queue"));
                }
                method => check_open(&method)?,
            }
        }
        // Failing sooner would repeat the messages that it has taken meanwhile.
        if self.has_refused && self.unanswered.is_empty() {
            return Err(Error::Unexpected(
                "has refused a message; its queue may be full",
            ));
        }
        Ok(())
    }
}

impl<'a> Transfer<'a> {
    pub(super) fn new(
        source: Source,
        forwarder: &'a Forwarder<'a>,
        status: &'a Mutex<Status>,
    ) -> Self {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            source,
            forwarder,
            status,
            arriving: None,
            frames: BytesMut::new(),
            held: BTreeMap::new(),
            held_bytes: 0,
            is_idle: false,
            ticks,
        }
    }

    /// Sends what is held, and then what arrives. Returns when the source has given all that is wanted.
    pub(super) async fn run(&mut self, end: End) -> Result<(), Failure> {
        let mut destination = Destination {
            end,
            unanswered: BTreeMap::new(),
            published: 0,
            has_refused: false,
        };
        self.held
            .iter()
            .for_each(|(&tag, frames)| destination.publish(tag, frames));
        let mut confirmed = Vec::new();
        loop {
            let answered = destination.read(&mut confirmed);
            self.acknowledge(&mut confirmed);
            answered.map_err(Failure::Destination)?;
            let reads = self.held_bytes < MAX_HELD_BYTES && !destination.has_refused;
            if reads {
                self.read(&mut destination).map_err(Failure::Source)?;
            }
            if self.source.remaining == Some(0) && self.held.is_empty() {
                self.source.end.close().await.map_err(Failure::Source)?;
                _ = destination.end.close().await;
                return Ok(());
            }
            tokio::select! {
                sent = destination.end.exchange(true) => sent.map_err(Failure::Destination)?,
                sent = self.source.end.exchange(reads) => sent.map_err(Failure::Source)?,
                _ = self.ticks.tick() => {
                    self.ask_if_empty();
                    self.source.end.beat(reads).map_err(Failure::Source)?;
                    destination.end.beat(true).map_err(Failure::Destination)?;
                }
            }
        }
    }

    /// Keeps the source's connection alive while there is no destination.
    pub(super) async fn hold_during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return Ok(result),
                sent = self.source.end.exchange(false) => sent,
                _ = self.ticks.tick() => self.source.end.beat(false),
            }
            .map_err(Failure::Source)?;
        }
    }

    /// Other consumers may have taken the messages that are waited for.
    fn ask_if_empty(&mut self) {
        if std::mem::replace(&mut self.is_idle, true)
            && let Some(queue) = &self.source.until_empty
        {
            declaration(queue, true, &[]).encode(CHANNEL, self.source.end.wire.output());
        }
    }

    fn read(&mut self, destination: &mut Destination) -> Result<(), Error> {
        let Source { end, remaining, .. } = &mut self.source;
        while let Some(frame) = end.wire.next_frame()? {
            match (frame.kind, &mut self.arriving) {
                (FrameKind::Method, None) => match Method::decode(frame.payload)? {
                    // What is delivered beyond that returns to its queue.
                    _ if *remaining == Some(0) => {}
                    Method::BasicDeliver {
                        delivery_tag,
                        exchange,
                        routing_key,
                        ..
                    } => {
                        self.forwarder
                            .method(exchange, routing_key, &mut self.frames);
                        (self.arriving, self.is_idle) = (Some((delivery_tag, None)), false);
                    }
                    Method::QueueDeclareOk {
                        message_count: 0, ..
                    } if self.is_idle => *remaining = Some(0),
                    method => check_open(&method)?,
                },
                (FrameKind::Header, Some((_, missing @ None))) => {
                    let header = ContentHeader::decode(frame.payload)?;
                    if header.body_size > MAX_BODY_BYTES {
                        return Err(Error::Unexpected("has sent a message of over 512 MiB"));
                    }
                    self.forwarder.header(header, &mut self.frames)?;
                    *missing = Some(header.body_size);
                }
                (FrameKind::Body, Some((_, Some(missing))))
                    if frame.payload.len() as u64 <= *missing =>
                {
                    forward::body(frame.payload, &mut self.frames);
                    *missing -= frame.payload.len() as u64;
                }
                (FrameKind::Heartbeat, _) | (_, None) => {}
                _ => return Err(Error::Unexpected("has interrupted a message")),
            }
            if let Some((tag, _)) = self.arriving.take_if(|(_, missing)| *missing == Some(0)) {
                let frames = self.frames.split().freeze();
                destination.publish(tag, &frames);
                self.held_bytes += frames.len();
                self.held.insert(tag, frames);
                *remaining = remaining.map(|count| count - 1);
            }
        }
        self.status.lock().count(0, self.held.len(), *remaining);
        Ok(())
    }

    fn acknowledge(&mut self, confirmed: &mut Vec<u64>) {
        for tag in confirmed.iter() {
            self.held_bytes -= self.held.remove(tag).map_or(0, |frames| frames.len());
        }
        self.status
            .lock()
            .count(confirmed.len(), self.held.len(), self.source.remaining);
        // One acknowledgement covers all that came before the first message still held.
        let first_held = self.held.keys().next().copied().unwrap_or(u64::MAX);
        let through = confirmed.extract_if(.., |tag| *tag < first_held).max();
        let singles = confirmed.drain(..).map(|tag| (tag, false));
        for (delivery_tag, multiple) in through.map(|tag| (tag, true)).into_iter().chain(singles) {
            Method::BasicAck {
                delivery_tag,
                multiple,
            }
            .encode(CHANNEL, self.source.end.wire.output());
        }
    }
}
