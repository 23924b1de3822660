//! The clients' state: connections, channels, consumers, delivery tags, confirms and transactions.
//!
//! All of that state is declared here, and is private to this part. Each file adds one job to
//! [`Sessions`]. A method that reaches messages takes the [`Queues`](super::queues::Queues).

mod ack_timeout;
mod browse_consumer;
mod channel;
mod closing;
mod connection;
mod consumer;
mod deliver;
mod outbox;
mod publish;
mod pull;
mod reply_to;
mod settle;
mod single_active;
mod transaction;
mod unacked;
mod usage;
mod view;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use slotmap::{SecondaryMap, SlotMap};

pub(super) use browse_consumer::{BrowseConsumer, BrowseRequest};
pub(super) use connection::ChannelState;
pub(crate) use outbox::Unsent;
pub(super) use reply_to::PSEUDO_QUEUE;
pub(crate) use view::{ChannelView, ConnectionView, ConsumerView, Holding};

use super::api::{
    ChannelKey, ChannelNumber, Client, Confirmed, ConnectionKey, ConsumerKey, Dialect, EventKind,
    Identity, Millis, QueueKey, Token, VhostKey,
};
use super::definitions::Access;
use super::queues::Publisher;
use super::step::{BatchId, Meter, Uptime};

#[derive(Default)]
pub(super) struct Sessions {
    connections: SlotMap<ConnectionKey, Connection>,
    channels: SlotMap<ChannelKey, Channel>,
    consumers: SlotMap<ConsumerKey, Consumer>,
    /// Only for the queues that have had a consumer or a pull.
    subscribers: SecondaryMap<QueueKey, Subscribers>,
    usage: usage::Usage,
    is_majority_full: bool,
    /// The channels whose shared prefetch may have room again.
    unblocked: Vec<ChannelKey>,
    /// The connections that hold events back until something is on disk.
    gated: Vec<ConnectionKey>,
    /// Events that follow the answer to the request that caused them. py-amqp fails a delete whose
    /// consumer is cancelled first.
    notices: Vec<(ChannelKey, EventKind)>,
    /// Rises with each delivery to a consumer, to tell who was served least recently.
    serial: u64,
    /// Working space for the sizes of deliveries.
    sizes: Vec<u32>,
    /// What the open transactions of all connections hold, beyond
    /// [`FREE_BYTES`](super::step::FREE_BYTES) for each connection.
    transaction_bytes: usize,
    max_transaction_bytes: Option<usize>,
    /// The direct-reply addresses whose consumers have just ended.
    ended_addresses: Vec<(VhostKey, Arc<str>)>,
}

pub(super) struct Connection {
    identity: Arc<Identity>,
    publisher: Publisher,
    client: Arc<Client>,
    /// The counts of its closed channels.
    meter: Meter,
    connected_at: Millis,
    /// When its token expires.
    expiry: Option<Uptime>,
    /// The virtual hosts that it has used; `None` if it counts against no limit.
    counted_in: Option<Vec<VhostKey>>,
    channels: HashMap<ChannelNumber, ChannelKey>,
    /// The channels that the broker has closed, until the client has acknowledged that.
    aborted: HashSet<ChannelNumber>,
    /// The numbers of the AMQP channels that the client has ever closed.
    closed: HashSet<ChannelNumber>,
    exclusive_queues: HashSet<QueueKey>,
    outbox: outbox::Outbox,
    /// The consumers that wait for the client to read, least recently served first.
    starved: BTreeSet<Rank>,
    /// The last batch with a durable change by this connection, and the last with such a publish.
    written: BatchId,
    published: BatchId,
    transaction_bytes: usize,
    /// A queue that has checked a message id among its latest requests.
    checked_by: Option<QueueKey>,
    /// Its next request waits for the answer to an earlier one.
    awaits_answer: bool,
    /// Its next publish waits for disk space.
    is_blocked: bool,
    /// Its last publishes were not confirmed yet when a cluster's majority ran out of disk space.
    has_held_publishes: bool,
    /// Its socket is not read until there is memory.
    waits_for_memory: bool,
    /// It takes no more requests.
    has_ended: bool,
    /// How many of its closed channels are still releasing what they held.
    closing_channels: u32,
    is_disconnected: bool,
}

pub(super) struct Channel {
    connection: ConnectionKey,
    number: ChannelNumber,
    dialect: Dialect,
    access: Access,
    meter: Meter,
    last_queue: Option<Arc<str>>,
    resume: Option<Resume>,
    closing: Option<Box<closing::Closing>>,

    /// The outcomes of the publishes that no `Confirm` has asked for yet.
    unreported: Confirmed,
    /// The last batch with a durable publish on this channel.
    published: BatchId,
    /// The confirms that wait for their batches, in order.
    confirms: VecDeque<(BatchId, Token, Confirmed)>,
    uses_confirms: bool,
    transaction: Option<Box<transaction::Transaction>>,

    consumers: HashMap<Arc<str>, ConsumerKey>,
    reply_consumer: Option<reply_to::ReplyConsumer>,
    browse_consumer: Option<Box<browse_consumer::BrowseConsumer>>,
    /// The id and the queue of each pull that waits.
    pulls: Vec<(u64, QueueKey)>,
    unacked: unacked::Unacked,
    ack_timer: Option<Uptime>,
    ack_scan: ack_timeout::AckScan,
    /// The prefetch limits for each consumer, and for all together; 0 is no limit.
    prefetch: u16,
    shared_prefetch: u16,
    /// How many deliveries to consumers are unacknowledged.
    pushed: u64,
    /// The consumers that wait for room in the shared limit, least recently served first.
    starved: BTreeSet<Rank>,
}

/// The progress of a request that its channel will be offered again.
#[derive(Clone, Copy)]
pub(super) enum Resume {
    /// It has passed `done` of its tags, and covers no tag from `end` on.
    Settlement { done: u64, end: u64 },
    /// It goes on when the queue has examined this many dead letters.
    DeadLetters { queue: QueueKey, until: u64 },
    /// It is answered when the queue has been freed.
    Deletion { queue: QueueKey, removed: u64 },
}

struct Consumer {
    tag: Arc<str>,
    channel: ChannelKey,
    connection: ConnectionKey,
    queue: QueueKey,
    auto_ack: bool,
    /// How long it may take to acknowledge a delivery, if it has a limit of its own.
    timeout_ms: Option<u64>,
    unacked: u64,
    meter: Meter,
    /// When it last settled a delivery.
    settled_at: Option<Uptime>,
    rank: Rank,
    waiting: Waiting,
}

/// Orders consumers: the highest priority comes first, then the least recently served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i64>,
    served: u64,
    consumer: ConsumerKey,
}

/// What a consumer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Waiting {
    /// It is among its queue's ready consumers.
    Message,
    Acknowledgement,
    /// It is among its channel's starved consumers.
    Channel,
    /// It is among its connection's starved consumers.
    Socket,
    /// Its channel has been closed.
    Removal,
    /// Another consumer is the single active one.
    Activation,
    /// It is the single active one, but is outranked, and only settles what it holds.
    Handover,
}

/// Who takes one queue's messages.
#[derive(Default)]
struct Subscribers {
    consumers: IndexSet<ConsumerKey, RandomState>,
    has_exclusive_consumer: bool,
    /// The consumers that wait for a message.
    ready: BTreeSet<Rank>,
    /// The single active consumer, if the queue has one, and the others in the order of taking over.
    active: Option<ConsumerKey>,
    standby: BTreeSet<Rank>,
    pulls: VecDeque<pull::WaitingPull>,
}

impl Index<ConnectionKey> for Sessions {
    type Output = Connection;

    #[inline]
    fn index(&self, key: ConnectionKey) -> &Connection {
        &self.connections[key]
    }
}

impl Index<ChannelKey> for Sessions {
    type Output = Channel;

    #[inline]
    fn index(&self, key: ChannelKey) -> &Channel {
        &self.channels[key]
    }
}

impl IndexMut<ChannelKey> for Sessions {
    #[inline]
    fn index_mut(&mut self, key: ChannelKey) -> &mut Channel {
        &mut self.channels[key]
    }
}
