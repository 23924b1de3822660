//! The queues' messages, and what their arguments make of them: limits, times to live, delays, retries,
//! deduplication and dead-lettering.
//!
//! All of that state is declared here, and is private to this part. Each file adds one job to
//! [`Queues`]. A queue knows nothing of its consumers, except through [`Clients`].

mod account;
mod admission;
mod append;
pub(super) mod backlog;
mod backoff;
pub(super) mod browse;
mod dead_letter;
mod dead_letter_flow;
mod death;
mod deduplication;
mod delay;
mod diagnosis;
mod duplicates;
mod expiry;
pub(super) mod features;
pub(super) mod lanes;
mod maintenance;
mod overflow;
mod publishers;
mod queue;
pub(super) mod schedule;
mod settle;
mod stored_bytes;
mod turn;

use std::collections::VecDeque;
use std::ops::Index;
use std::sync::Arc;

use slotmap::SecondaryMap;

pub(crate) use account::{Account, Exit};
pub(super) use backlog::{Depth, LaneIndex, MessageRange};
pub(super) use deduplication::Id;
pub(crate) use diagnosis::DeadLetterFault;
pub(super) use lanes::ScheduleKind;
pub(crate) use publishers::{Published, Publisher};
pub(crate) use queue::QueueStats;

use super::api::{Message, MessageFlags, QueueKey, VhostKey};
use super::definitions::{Definitions, Route};
use super::step::{Context, Uptime};

#[derive(Default)]
pub(super) struct Queues {
    all: SecondaryMap<QueueKey, Queue>,
    /// What has happened to the messages of each virtual host.
    accounts: SecondaryMap<VhostKey, Account>,
    /// Only for the virtual hosts that have had a limit on them.
    stored: SecondaryMap<VhostKey, stored_bytes::StoredBytes>,
    /// The dirty queues, which wait for a turn.
    run_queue: VecDeque<QueueKey>,
    /// Those that have lost their owner or their last consumer, or have expired, and are yet to be deleted.
    abandoned: Vec<QueueKey>,
    blocked: dead_letter_flow::Blocked,
    /// The memory pools are over their budgets, and the store has no room to flush them before this.
    flush_at: Option<Uptime>,
    /// The queue whose message ids are about to be looked up on disk.
    looking_up: Option<QueueKey>,
    /// Working space for an append: its lanes, and its entry in a schedule.
    lanes: Vec<mq_storage::LaneId>,
    entry: Vec<u8>,
}

pub(super) struct Queue {
    vhost: VhostKey,
    vhost_name: Arc<str>,
    name: Arc<str>,
    auto_delete: bool,
    features: features::Features,
    backlog: backlog::Backlog,
    /// The message ids that it has taken, if it deduplicates.
    ids: Option<Box<deduplication::Ids>>,
    /// How many messages it had when the core started.
    restored: u64,
    account: Account,
    publishers: publishers::Publishers,
    consumers: usize,
    /// It takes no more messages, and is freed when its dead letters have moved on.
    is_deleted: bool,

    /// It is in the run queue.
    is_dirty: bool,
    timer: Option<Uptime>,
    /// It may have messages to drop before it delivers any.
    is_over_limit: bool,
    /// It delivers nothing while this many closed channels have requeued only some of its messages.
    pauses: u32,
    /// Some requests wait for its next turn.
    stalls_requests: bool,
    moves: dead_letter::Moves,
    flow: dead_letter_flow::Flow,
    /// Its schedules wait for the store until then.
    schedules_at: Uptime,
    /// When it got its limit on unacknowledged deliveries.
    timed_since: Uptime,
    /// Kept only if it has `x-expires`.
    last_used: Uptime,
}

/// A message on its way into queues.
pub(super) struct Routed<'a> {
    pub message: Message<'a>,
    pub flags: MessageFlags,
    /// Set if any of its queues deduplicates.
    pub id: Option<Id>,
    pub route: Route,
}

/// What queues need from the sessions.
pub(super) trait Clients {
    /// How many more deliveries a queue's ready consumers could take, counted up to about `wanted`.
    fn room(&self, queue: QueueKey, wanted: u64) -> u64;

    /// Sends a message to the direct-reply consumers in its route, and returns whether any has taken it.
    fn deliver_replies(&mut self, routed: &Routed<'_>, cx: &mut Context) -> bool;
}

/// Makes the moves that need routing: those of dead letters, and of messages whose delay has ended.
pub(super) struct Forwarder<'a> {
    queues: &'a mut Queues,
    definitions: &'a mut Definitions,
    clients: &'a mut dyn Clients,
}

impl Queues {
    pub(crate) fn forwarder<'a>(
        &'a mut self,
        definitions: &'a mut Definitions,
        clients: &'a mut dyn Clients,
    ) -> Forwarder<'a> {
        Forwarder {
            queues: self,
            definitions,
            clients,
        }
    }
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    #[inline]
    fn index(&self, key: QueueKey) -> &Queue {
        &self.all[key]
    }
}
