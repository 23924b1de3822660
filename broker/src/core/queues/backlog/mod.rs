//! A queue's backlog: the messages that the queue has accepted and not yet removed. The messages
//! themselves are in the store. The backlog tracks their positions and states, and decides which
//! goes next.
//!
//! A *lane* is a FIFO sequence of records within a store queue. A backlog has one lane for each
//! combination of priority, consume mode, durability and having a per-message TTL, so that a
//! message that cannot be delivered blocks no message of another kind.
//!
//! A live message is in one of four states:
//!
//! - *ready*: it can be delivered (`take`, `merge`).
//! - *held*: a channel has received it, and has not settled it yet.
//! - *waiting*: it was requeued, and waits for a retry (`retries`).
//! - *dead*: it is a pending dead letter (`dead_letters`).

mod amounts;
mod append;
mod dead_letters;
mod expiry;
mod lane;
mod merge;
mod own_ttl;
mod peek;
mod pointer;
mod purge;
mod read_ahead;
mod restore;
mod retries;
mod schedules;
mod state;
mod take;
mod warm_up;
mod watermark;

use std::collections::VecDeque;

use mq_storage::{Attempts, LaneId, Position, Positions, QueueId, Sequence};

pub(crate) use amounts::{Depth, LaneIndex, MessageRange};
pub(crate) use dead_letters::{DeadLetter, Obstacle};
pub(crate) use expiry::{deadline, parse_expiration};
pub(crate) use own_ttl::Expiration;
pub(crate) use peek::LaneView;
pub(crate) use pointer::Pointer;
pub(crate) use read_ahead::STALE_MS;
pub(crate) use state::{Reason, is_dead_letter, is_waiting};
pub(crate) use take::{Access, Stop, Taken, Want};

use crate::core::api::{Message, Millis, QueueKey};
use crate::core::queues::schedule::Schedule;
use crate::core::step::{BatchId, Batcher, Uptime};

/// Which of a queue's messages survive a restart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    None,
    Persistent,
    All,
}

/// Messages that were appended together, and have not been offered to consumers yet.
#[derive(Clone, Copy)]
struct Arrival {
    /// The sequence of the first message.
    first: Sequence,
    depth: Depth,
}

pub(crate) struct Backlog {
    key: QueueKey,
    number: u64,
    durability: Durability,
    /// The store queue for the messages that survive a restart.
    durable: Option<QueueId>,
    /// The store queue for all other messages.
    transient: QueueId,
    lanes: Vec<Lane>,
    /// How many messages are ready, including those that are not on disk yet.
    ready: u64,
    /// How many messages have been lost to damage.
    damaged: u64,
    message_ttl_ms: Option<u64>,
    /// The new messages whose batches have not been applied yet, oldest batch first.
    arriving: VecDeque<(BatchId, Arrival)>,
    /// The new messages that can be read already.
    arrived: Option<Arrival>,
    dead_letters: dead_letters::DeadLetters,
    /// Indexed by [`ScheduleKind`](crate::core::queues::lanes::ScheduleKind).
    schedules: [Option<Box<Schedule>>; 3],
    /// Set after a failed read. No read is tried before this time.
    reads_paused_until: Option<Uptime>,
}

/// The messages of one lane.
struct Lane {
    owner: QueueKey,
    id: LaneId,
    /// The ready messages, including those whose batch has not been applied yet.
    ready: Positions,
    /// The messages that channels hold.
    held: Positions,
    /// The held messages that were delivered with the redelivered flag.
    held_redelivered: Positions,
    retries: retries::Retries,
    /// The pending dead letters.
    dead: Positions,
    /// The dead letters that were found at start-up and have not been read yet. Their sizes are
    /// unknown, so their bodies still count in `ready_bytes`.
    unsized_dead: Positions,
    /// The messages that were lost to damage.
    lost: Positions,
    /// The position that the next message gets.
    end: Position,
    watermark: watermark::DeliveryWatermark,
    /// Each message's [`MessageState`](state::MessageState).
    attempts: Attempts,
    /// The body bytes of the ready messages, of the dead letters, and of all live messages.
    ready_bytes: u64,
    dead_bytes: u64,
    live_bytes: u64,
    /// Present only in a lane of messages that have their own TTLs.
    own_ttls: Option<Box<own_ttl::OwnTtls>>,
    /// The first ready message does not expire before this time.
    earliest_expiry: Millis,
    /// The first read or watermark for a new consumer has been requested, and is still pending.
    warming: bool,
    /// Indexed by [`Purpose`](read_ahead::Purpose).
    buffers: [read_ahead::ReadBuffer; 3],
}

impl Backlog {
    pub(crate) fn new(
        key: QueueKey,
        number: u64,
        transient: QueueId,
        durability: Durability,
        message_ttl_ms: Option<u64>,
    ) -> Self {
        Self {
            key,
            number,
            durability,
            durable: (durability != Durability::None).then(|| QueueId::durable(number)),
            transient,
            ready: 0,
            damaged: 0,
            lanes: Vec::new(),
            message_ttl_ms,
            arriving: VecDeque::new(),
            arrived: None,
            dead_letters: Default::default(),
            schedules: Default::default(),
            reads_paused_until: None,
        }
    }

    #[inline]
    pub(crate) fn store_queue_for(&self, message: &Message<'_>) -> QueueId {
        let is_durable = message.persistent || self.durability == Durability::All;
        let durable = self.durable.filter(|_| is_durable);
        durable.unwrap_or(self.transient)
    }

    /// The number of the queue's definition, and of its durable store queue.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn store_queues(&self) -> impl Iterator<Item = QueueId> + use<> {
        self.durable.into_iter().chain([self.transient])
    }

    pub(crate) fn transient_queue(&self) -> QueueId {
        self.transient
    }

    #[inline]
    pub(crate) fn ready(&self) -> u64 {
        self.ready
    }

    /// How many messages it has, in any state or delayed.
    pub(crate) fn len(&self) -> u64 {
        self.ready + self.held() + self.delayed() + self.dead_letters().messages
    }

    pub(crate) fn damaged(&self) -> u64 {
        self.damaged
    }

    /// The number and the size of the ready messages.
    pub(crate) fn depth(&self) -> Depth {
        Depth {
            messages: self.ready,
            bytes: self.lanes.iter().map(|lane| lane.ready_bytes).sum(),
        }
    }

    /// False while [`depth`](Self::depth) includes the bytes of dead letters that were found at
    /// start-up and have not been read yet.
    pub(crate) fn has_exact_bytes(&self) -> bool {
        self.lanes.iter().all(|lane| lane.unsized_dead.is_empty())
    }

    /// How many messages channels hold.
    pub(crate) fn held(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.held.len()).sum()
    }

    /// Records that a channel holds messages that were taken. The first `redelivered` of them
    /// carried the redelivered flag.
    #[inline]
    pub(crate) fn hold(&mut self, messages: &MessageRange, redelivered: u64) {
        let lane = self.lane(messages.lane);
        let first = messages.positions.start;
        lane.held.insert(messages.positions.clone());
        lane.held_redelivered.insert(first..first + redelivered);
    }

    /// Undoes [`hold`](Self::hold). The caller removes or requeues the messages.
    #[inline]
    pub(crate) fn release(&mut self, messages: &MessageRange) {
        let lane = self.lane(messages.lane);
        lane.held.remove(messages.positions.clone());
        lane.held_redelivered.remove(messages.positions.clone());
    }

    /// The body bytes of all messages, including held and delayed ones.
    pub(crate) fn live_bytes(&self) -> u64 {
        let delayed = self.schedules().map(Schedule::body_bytes);
        let in_lanes = self.lanes.iter().map(|lane| lane.live_bytes);
        in_lanes.chain(delayed).sum()
    }

    /// The position of each lane's first ready message.
    pub(crate) fn heads(&self) -> impl Iterator<Item = (LaneId, Position)> {
        let head = |lane: &Lane| Some((lane.id, lane.ready.first()?));
        self.lanes.iter().filter_map(head)
    }

    pub(crate) fn set_message_ttl(&mut self, ttl_ms: Option<u64>) {
        self.message_ttl_ms = ttl_ms;
        self.lanes.iter_mut().for_each(Lane::forget_expiries);
    }

    /// Makes delivered messages ready again, at their original positions.
    pub(crate) fn requeue(&mut self, messages: MessageRange) {
        let count = messages.len();
        let intact = self.lane(messages.lane).requeue(messages);
        self.ready += intact;
        self.damaged += count - intact;
    }

    /// The open batch, if the lane is durable.
    pub(crate) fn batch_of(&self, lane: LaneIndex, batcher: &Batcher) -> Option<BatchId> {
        let queue = self.lanes[usize::from(lane.0)].id.queue;
        queue.is_durable().then(|| batcher.open_batch())
    }

    /// Removes taken messages from the store. Returns the batch, if the removal is durable.
    #[inline]
    pub(crate) fn remove(
        &mut self,
        messages: MessageRange,
        batcher: &mut Batcher,
    ) -> Option<BatchId> {
        let lane = self.lane(messages.lane);
        lane.attempts.set(messages.positions.clone(), 0);
        lane.forget_own_ttls(messages.positions.clone());
        if messages.body_bytes > 0 {
            lane.set_live_bytes(lane.live_bytes.saturating_sub(messages.body_bytes), batcher);
        }
        batcher.commit.remove(lane.id, messages.positions);
        self.batch_of(messages.lane, batcher)
    }

    /// Called when a lane's new delivery watermark has been applied. Allows deliveries up to it.
    pub(crate) fn allow(&mut self, lane: LaneId, watermark: Position) {
        self.index_of(lane)
            .inspect(|&index| self.lane(index).watermark.allow(watermark));
    }

    /// Logs exactly which messages have been delivered, for a clean stop. Nothing may be delivered
    /// afterwards.
    pub(crate) fn log_exact_watermarks(&self, batcher: &mut Batcher) {
        self.lanes
            .iter()
            .for_each(|lane| lane.watermark.log_exactly(lane.id, batcher));
    }

    /// Whether any message can expire.
    #[inline]
    pub(crate) fn may_expire(&self) -> bool {
        self.message_ttl_ms.is_some() || self.has_own_ttls()
    }

    pub(crate) fn has_own_ttls(&self) -> bool {
        self.ready_lanes().any(Lane::has_own_ttl)
    }

    /// Whether any ready message has a priority above the lowest.
    pub(crate) fn has_priorities(&self) -> bool {
        self.ready_lanes().any(|lane| lane.priority() > 0)
    }

    /// The times at which a message may expire or a schedule entry falls due. Some may have passed.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Millis> {
        self.ready_lanes()
            .map(|lane| lane.earliest_expiry)
            .chain(self.lanes.iter().filter_map(Lane::earliest_waiting_expiry))
            .chain(self.schedules().filter_map(Schedule::first_due))
    }

    /// The times at which paused reads and merges may resume. Some may have passed.
    pub(crate) fn pauses(&self) -> impl Iterator<Item = Uptime> {
        let schedules = self.schedules().flat_map(Schedule::pauses);
        schedules.chain(self.reads_paused_until)
    }

    /// Drops the buffered records that came from the store's memory, because they pin the store's
    /// buffers.
    pub(crate) fn drop_borrowed(&mut self) {
        for buffer in self.lanes.iter_mut().flat_map(|lane| &mut lane.buffers) {
            buffer.drop_borrowed();
        }
    }

    #[inline]
    fn lane(&mut self, index: LaneIndex) -> &mut Lane {
        &mut self.lanes[usize::from(index.0)]
    }

    /// The lanes that have ready messages.
    #[inline]
    fn ready_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().filter(|lane| !lane.ready.is_empty())
    }

    fn index_of(&self, lane: LaneId) -> Option<LaneIndex> {
        let index = self.lanes.iter().position(|other| other.id == lane)?;
        Some(LaneIndex(index as u16))
    }

    /// Whether a read failed too recently to try another.
    fn is_read_paused(&mut self, now: Uptime) -> bool {
        self.reads_paused_until.take_if(|at| *at <= now);
        self.reads_paused_until.is_some()
    }
}
