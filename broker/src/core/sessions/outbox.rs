//! A connection's events on their way out: keeps each channel's in order, holds back those that
//! promise something is on disk, and counts how much the client has yet to take.
//!
//! Confirms wait in their channel, not here, so they hold up no other event.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;
use mq_proto::amqp::ReplyCode;

use super::{Connection, Resume, Sessions};
use crate::core::api::{
    Answer, ChannelAddress, ChannelKey, ChannelNumber, Confirmed, ConnectionKey, Delivery, Event,
    EventKind, OVERHEAD_BYTES, Token,
};
use crate::core::step::{BatchId, Context, Share};

/// No more is pushed to a connection while this much is unsent.
const MAX_DELIVERY_BYTES: usize = 512 << 10;

/// No more requests are taken from a connection while this much in answers is unsent.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// The same for news of unroutable messages. It is far more, since a client may well publish a whole
/// batch before it reads.
const MAX_RETURN_BYTES: usize = 64 << 20;

/// What an answer counts as, beside the messages and errors in it.
const ANSWER_BYTES: usize = 2 * OVERHEAD_BYTES;

/// The bytes of some events.
///
/// Pushed deliveries count apart from the rest, and never stop a connection's requests: a client that
/// does not read while it publishes would be deadlocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unsent {
    deliveries: usize,
    answers: usize,
    returns: usize,
    /// How many of the events answer the close of an AMQP channel.
    closes: usize,
}

impl Unsent {
    fn of(kind: &EventKind) -> Self {
        let size = |delivery: &Delivery| delivery.envelope.len() + OVERHEAD_BYTES;
        let mut bytes = Self::default();
        match kind {
            EventKind::Delivered { deliveries, .. } => {
                bytes.deliveries = deliveries.iter().map(size).sum()
            }
            EventKind::Returned(envelope) => bytes.returns = envelope.len() + OVERHEAD_BYTES,
            EventKind::Answered(_, Answer::Pulled { deliveries, .. }) => {
                bytes.answers = ANSWER_BYTES + deliveries.iter().map(size).sum::<usize>()
            }
            EventKind::Answered(_, Answer::Page(page)) => {
                let sizes = page.messages.iter().map(|one| size(&one.delivery));
                bytes.answers = ANSWER_BYTES + sizes.sum::<usize>();
            }
            EventKind::Confirmed(_, Confirmed { not_stored, .. }) => {
                let codes = not_stored.iter().map(|(_, error)| error.code);
                let unroutable = codes.filter(|&code| code == ReplyCode::NoRoute).count();
                bytes.returns = unroutable * OVERHEAD_BYTES;
                bytes.answers = ANSWER_BYTES + (not_stored.len() - unroutable) * OVERHEAD_BYTES;
            }
            _ => bytes.answers = ANSWER_BYTES,
        }
        bytes
    }

    /// Whether the core gains from hearing that these are written. A few confirms hold nothing up.
    pub(crate) fn is_worth_reporting(self) -> bool {
        self.deliveries > 0
            || self.closes > 0
            || self.answers + self.returns > MAX_ANSWER_BYTES / 256
    }

    pub(crate) fn bytes(self) -> usize {
        self.deliveries + self.answers + self.returns
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.deliveries += other.deliveries;
        self.answers += other.answers;
        self.returns += other.returns;
        self.closes += other.closes;
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    ready: Vec<Event>,
    ready_bytes: Unsent,
    /// By channel: an event that waits for its *gate*, which is a batch, and all events behind it.
    held: BTreeMap<ChannelNumber, VecDeque<(BatchId, EventKind, Unsent)>>,
    /// All that is held, ready, or taken and not yet written.
    unsent: Unsent,
    /// The bytes of all that is held or ready. `None` before the first event.
    untaken: Option<Share>,
    /// The channels that the client has closed since the last time that no such answer was unsent.
    closing: HashSet<ChannelNumber>,
}

impl Outbox {
    /// How many more bytes may be pushed.
    pub(super) fn credit(&self) -> usize {
        MAX_DELIVERY_BYTES.saturating_sub(self.unsent.deliveries)
    }

    pub(super) fn unsent_delivery_bytes(&self) -> usize {
        self.unsent.deliveries
    }

    pub(super) fn is_clogged(&self) -> bool {
        self.unsent.answers > MAX_ANSWER_BYTES || self.unsent.returns > MAX_RETURN_BYTES
    }

    /// Whether the client has closed this channel, and may not have been answered yet.
    pub(super) fn is_closing(&self, channel: ChannelNumber) -> bool {
        self.closing.contains(&channel)
    }

    /// A gate that opens no sooner than any that an event waits for.
    pub(super) fn last_gate(&self) -> BatchId {
        let held = self.held.values().flatten();
        held.fold(BatchId::default(), |last, (gate, ..)| last.max(*gate))
    }

    fn release(&mut self, channel: ChannelNumber, kind: EventKind, bytes: Unsent) {
        self.ready_bytes.add(bytes);
        self.ready.push(Event { channel, kind });
    }
}

impl Sessions {
    pub(crate) fn emit(&mut self, to: ChannelAddress, kind: EventKind, cx: &mut Context) {
        self.emit_after(BatchId::default(), to, kind, cx);
    }

    pub(crate) fn emit_after(
        &mut self,
        gate: BatchId,
        to: ChannelAddress,
        kind: EventKind,
        cx: &mut Context,
    ) {
        self.post(gate, to, Unsent::of(&kind), kind, cx);
    }

    /// Answers the close of an AMQP channel, which [is closing](Outbox::is_closing) until that is written.
    pub(crate) fn answer_close(
        &mut self,
        gate: BatchId,
        (key, channel): ChannelAddress,
        token: Token,
        cx: &mut Context,
    ) {
        let kind = EventKind::Answered(token, Answer::Done);
        let mut bytes = Unsent::of(&kind);
        bytes.closes = 1;
        self.connections[key].outbox.closing.insert(channel);
        self.post(gate, (key, channel), bytes, kind, cx);
    }

    #[inline]
    fn post(
        &mut self,
        gate: BatchId,
        (key, channel): ChannelAddress,
        bytes: Unsent,
        kind: EventKind,
        cx: &mut Context,
    ) {
        let open = cx.batcher.is_applied(gate);
        let Some(Connection { outbox, .. }) = self.connections.get_mut(key) else {
            return;
        };
        outbox.unsent.add(bytes);
        let untaken = outbox
            .untaken
            .get_or_insert_with(|| cx.pools.events.share());
        untaken.set(untaken.amount() + bytes.bytes());
        if open && !outbox.held.contains_key(&channel) {
            if outbox.ready.is_empty() {
                cx.effects.output.push(key);
            }
            return outbox.release(channel, kind, bytes);
        }
        if outbox.held.is_empty() {
            self.gated.push(key);
        }
        let held = outbox.held.entry(channel).or_default();
        held.push_back((gate, kind, bytes));
    }

    pub(crate) fn emit_on(&mut self, channel: ChannelKey, kind: EventKind, cx: &mut Context) {
        self.emit(self.channels[channel].address(), kind, cx);
    }

    /// Emits the events that had to follow the answer to a request.
    #[inline]
    pub(crate) fn send_notices(&mut self, cx: &mut Context) {
        if self.notices.is_empty() {
            return;
        }
        for (key, notice) in std::mem::take(&mut self.notices) {
            match self.channel(key) {
                // The request that caused it has not been answered yet.
                Some(channel) if matches!(channel.resume, Some(Resume::Deletion { .. })) => {
                    self.notices.push((key, notice));
                }
                Some(_) => self.emit_on(key, notice, cx),
                None => {}
            }
        }
    }

    pub(crate) fn release_gated(&mut self, cx: &mut Context) {
        self.gated.retain(|&key| {
            let Some(Connection { outbox, .. }) = self.connections.get_mut(key) else {
                return false;
            };
            let (mut held, was_empty) = (std::mem::take(&mut outbox.held), outbox.ready.is_empty());
            // Channel 0 goes last, since the end of the connection is on it.
            for (&channel, events) in held.iter_mut().rev() {
                while let Some((_, kind, bytes)) =
                    events.pop_front_if(|(gate, ..)| cx.batcher.is_applied(*gate))
                {
                    outbox.release(channel, kind, bytes);
                }
            }
            held.retain(|_, events| !events.is_empty());
            outbox.held = held;
            if was_empty && !outbox.ready.is_empty() {
                cx.effects.output.push(key);
            }
            !outbox.held.is_empty()
        });
    }

    /// Swaps a connection's events into `events`, which is empty. Their bytes count as unsent until
    /// they are handed to [`note_written`](Self::note_written).
    pub(crate) fn take_events(
        &mut self,
        key: ConnectionKey,
        events: &mut Vec<Event>,
        cx: &mut Context,
    ) -> Unsent {
        cx.effects.output.retain(|other| *other != key);
        let Some(Connection { outbox, .. }) = self.connections.get_mut(key) else {
            return Unsent::default();
        };
        if let Some(untaken) = &mut outbox.untaken {
            untaken.set(untaken.amount() - outbox.ready_bytes.bytes());
        }
        std::mem::swap(&mut outbox.ready, events);
        std::mem::take(&mut outbox.ready_bytes)
    }

    pub(crate) fn note_written(&mut self, key: ConnectionKey, written: Unsent, cx: &mut Context) {
        let Some(Connection { outbox, .. }) = self.connections.get_mut(key) else {
            return;
        };
        if outbox.is_clogged() {
            cx.effects.input.push(key);
        }
        outbox.unsent.deliveries -= written.deliveries;
        outbox.unsent.answers -= written.answers;
        outbox.unsent.returns -= written.returns;
        outbox.unsent.closes -= written.closes;
        if written.closes > 0 && outbox.unsent.closes == 0 {
            outbox.closing = HashSet::default();
        }
    }
}
