//! Transactions: a channel's publishes and acknowledgements wait, and then become one commit.
//!
//! A publish is checked and routed when it comes, as in RabbitMQ. Unlike there, a transaction that a
//! full queue refuses has no effect at all.
//!
//! A commit cannot be split over several steps. So the work that it will take is counted in
//! *operations* as each request comes, and a request that would make it too much is refused.

use foldhash::{HashMap, HashSet};
use mq_storage::Admission;

use super::unacked::DeliveryRange;
use super::{Channel, Sessions};
use crate::core::api::{
    Answer, BrokerError, ChannelKey, ConnectionKey, Envelope, Feedback, MessageFlags, Millis,
    QueueKey, Result, Settlement, Transact, ensure,
};
use crate::core::definitions::Route;
use crate::core::queues::{Depth, Id, Queues, Routed};
use crate::core::step::{Context, FREE_BYTES, Outcome, Reader};

/// The most that a connection's open transactions may hold.
const MAX_BYTES: usize = 256 << 20;

/// What a publish, and each queue that it goes to, counts as beside the message.
const PUBLISH_BYTES: usize = 128;
const COPY_BYTES: usize = 32;

/// The most operations in one transaction. 100,000 plain messages to a few queues fit.
const MAX_OPERATIONS: u64 = 520_000;

/// What each of these counts as: a publish or a range of settled deliveries, each copy of a publish, and
/// the first copy for each queue.
const REQUEST_OPERATIONS: u64 = 3;
const COPY_OPERATIONS: u64 = 2;
const QUEUE_OPERATIONS: u64 = 40;

/// What a deduplication id, a time to live or a delay adds to a copy. A requeued delivery counts the
/// same, since it may be scheduled for a retry.
const ENTRY_OPERATIONS: u64 = 14;

/// This many acknowledged or rejected deliveries of one range count as one more operation.
const DELIVERIES_PER_OPERATION: u64 = 64;

/// Each queue may copy a delayed message into its schedule's memory, unless the message is larger than
/// the first of these. The second is how many such bytes count as one operation.
const MAX_SCHEDULED_BYTES: u64 = 512 << 10;
const SCHEDULED_BYTES_PER_OPERATION: u64 = 128;

/// Mapping fresh memory takes far longer than copying into it. So a transaction of over this size has
/// the memory for its commit mapped, and its own unmapped, outside the core.
const LARGE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<Publish>,
    /// Each with its first tag.
    settlements: Vec<(u64, DeliveryRange, Settlement)>,
    bytes: usize,
    operations: u64,
    /// The queues that its publishes go to.
    queues: HashSet<QueueKey>,
    /// Its publishes have been dropped to free memory, and its commit will be refused.
    is_evicted: bool,
    /// Maps the memory for the commit of a large transaction: for transient, then for durable copies.
    buffers: Reader<[Vec<u8>; 2]>,
}

struct Publish {
    envelope: Envelope,
    flags: MessageFlags,
    id: Option<Id>,
    route: Route,
    feedback: Feedback,
}

impl Transaction {
    fn spend(&mut self, operations: u64) -> Result {
        if self.operations + operations > MAX_OPERATIONS {
            return Err(BrokerError::precondition(format_args!(
                "the transaction would take more than the limit of {MAX_OPERATIONS} operations: commit more often"
            )));
        }
        self.operations += operations;
        Ok(())
    }
}

/// How many of a deduplication id, a time to live and a delay a message has.
fn entries(id: Option<Id>, flags: MessageFlags, route: &Route) -> u64 {
    u64::from(id.is_some()) + u64::from(flags.has_own_ttl) + u64::from(route.delay_ms > 0)
}

/// The operations of a publish, apart from those for queues that are new to its transaction.
fn publish_operations(routed: &Routed<'_>, copies: u64) -> u64 {
    let bytes = routed.message.envelope_bytes() as u64 * u64::from(routed.route.delay_ms > 0);
    let scheduled_bytes = bytes.min(MAX_SCHEDULED_BYTES) * copies.saturating_sub(1);
    let entries = entries(routed.id, routed.flags, &routed.route);
    REQUEST_OPERATIONS
        + copies * (COPY_OPERATIONS + entries * ENTRY_OPERATIONS)
        + scheduled_bytes / SCHEDULED_BYTES_PER_OPERATION
}

fn counted(connection_bytes: usize) -> usize {
    connection_bytes.saturating_sub(FREE_BYTES)
}

impl Channel {
    pub(crate) fn select_confirms(&mut self) -> Result {
        ensure(
            self.transaction.is_none(),
            "cannot switch from tx to confirm mode",
        )?;
        self.uses_confirms = true;
        Ok(())
    }

    /// Keeps a settlement for the commit. If it is refused, its deliveries are unacknowledged again.
    pub(super) fn hold_settlement(
        &mut self,
        tag: u64,
        range: DeliveryRange,
        settlement: Settlement,
    ) -> Result {
        let for_deliveries = match settlement {
            Settlement::Ack | Settlement::Reject => range.len() / DELIVERIES_PER_OPERATION,
            Settlement::Requeue | Settlement::Fail => range.len() * ENTRY_OPERATIONS,
        };
        let transaction = self.open_transaction();
        let spent = transaction.spend(REQUEST_OPERATIONS + for_deliveries);
        if spent.is_ok() {
            transaction.settlements.push((tag, range, settlement));
        } else {
            self.unacked.put_back(tag, range);
        }
        spent
    }

    fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_default()
    }
}

impl Sessions {
    /// Sets the most that the open transactions of several connections may hold together.
    pub(crate) fn limit_transactions(&mut self, bytes: usize) {
        self.max_transaction_bytes = Some(bytes);
    }

    /// What open transactions hold against `receive-memory`.
    pub(crate) fn transaction_bytes(&self) -> usize {
        self.transaction_bytes
    }

    pub(crate) fn transact(
        &mut self,
        key: ChannelKey,
        step: Transact,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<Outcome> {
        let channel = &mut self.channels[key];
        match step {
            Transact::Select => {
                ensure(
                    !channel.uses_confirms,
                    "cannot switch from confirm to tx mode",
                )?;
                channel.open_transaction();
            }
            _ if channel.transaction.is_none() => {
                return Err(BrokerError::precondition("channel is not transactional"));
            }
            Transact::Commit => {
                let outcome = self.commit(key, queues, cx);
                return outcome.inspect_err(|_| self.roll_back(key, queues, cx));
            }
            Transact::Rollback => self.roll_back(key, queues, cx),
        }
        Ok(Outcome::now(Answer::Done))
    }

    /// Keeps a routed message for the commit.
    pub(super) fn hold_publish(
        &mut self,
        key: ChannelKey,
        routed: &Routed<'_>,
        feedback: Feedback,
        now: Millis,
    ) -> Result {
        let connection = self.channels[key].connection;
        let transaction = self.channels[key].open_transaction();
        if transaction.is_evicted {
            return Ok(());
        }
        let route = &routed.route;
        let copies = route.queues.len() + route.requesters.len();
        // The queues share one copy of the message, but each requester gets its own.
        let bytes = routed.message.envelope_bytes() * route.requesters.len().max(1)
            + PUBLISH_BYTES
            + copies * COPY_BYTES
            + size_of_val(&route.exchanges[1..]);
        let held = self.connections[connection].transaction_bytes + bytes;
        if held > MAX_BYTES {
            return Err(BrokerError::precondition(format_args!(
                "open transactions hold more than the limit of {MAX_BYTES} bytes"
            )));
        }
        let is_new = |queue: &&QueueKey| !transaction.queues.contains(queue);
        let new_queues = route.queues.iter().filter(is_new).count() as u64;
        transaction
            .spend(publish_operations(routed, copies as u64) + new_queues * QUEUE_OPERATIONS)?;
        if new_queues > 0 {
            transaction.queues.extend(&route.queues);
        }
        transaction.bytes += bytes;
        self.set_transaction_bytes(connection, held);

        // Before the copy is made, so that the limit holds at all times.
        while let Some(largest) = self.transaction_to_evict(connection) {
            self.evict_transaction(largest);
        }
        let transaction = self.channels[key].open_transaction();
        if !transaction.is_evicted {
            transaction.publishes.push(Publish {
                envelope: Envelope::with_flags(&routed.message, routed.flags, now),
                flags: routed.flags,
                id: routed.id,
                route: route.clone(),
                feedback,
            });
        }
        Ok(())
    }

    fn set_transaction_bytes(&mut self, key: ConnectionKey, bytes: usize) {
        let before = std::mem::replace(&mut self.connections[key].transaction_bytes, bytes);
        self.transaction_bytes = self.transaction_bytes - counted(before) + counted(bytes);
    }

    /// If open transactions hold too much: the largest one of the connection that holds the most.
    /// Making the publisher wait instead could deadlock, since the others may be waiting too. A
    /// connection that is the only holder is bounded by [`MAX_BYTES`].
    fn transaction_to_evict(&self, publisher: ConnectionKey) -> Option<ChannelKey> {
        let bytes = self.transaction_bytes;
        let own = counted(self.connections[publisher].transaction_bytes);
        if bytes <= self.max_transaction_bytes? || own == 0 || own == bytes {
            return None;
        }
        let connections = self.connections.values();
        let holder = connections.max_by_key(|connection| connection.transaction_bytes)?;
        let channels = holder.channels();
        channels.max_by_key(|&key| self.channels[key].transaction.as_ref().map(|one| one.bytes))
    }

    /// Drops a transaction's publishes. Its settlements stay until the client learns of that.
    fn evict_transaction(&mut self, key: ChannelKey) {
        let taken = self.take_transaction(key);
        *self.channels[key].open_transaction() = Transaction {
            settlements: taken.settlements,
            operations: taken.operations,
            is_evicted: true,
            ..Transaction::default()
        };
        let connection = &self.connections[self.channels[key].connection].identity;
        tracing::warn!(
            parent: None,
            connection = &*connection.connection,
            user = &*connection.user,
            client = &*connection.client,
            bytes = taken.bytes,
            "rolling back the largest open transaction (receive-memory)"
        );
    }

    /// Drops the publishes. The deliveries that were settled are unacknowledged again.
    pub(super) fn roll_back(&mut self, key: ChannelKey, queues: &Queues, cx: &mut Context) {
        for (tag, range, _) in self.take_transaction(key).settlements {
            let deadline = range.deadline(queues);
            self.channels[key].unacked.put_back(tag, range);
            deadline.inspect(|&deadline| self.watch_acks(key, deadline, cx));
        }
    }

    fn commit(
        &mut self,
        key: ChannelKey,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<Outcome> {
        let connection = self.channels[key].connection;
        let transaction = self.channels[key].open_transaction();
        if transaction.is_evicted {
            return Err(BrokerError::precondition(format_args!(
                "open transactions held more than {} bytes (receive-memory), so this one, the largest, was rolled back",
                self.max_transaction_bytes.unwrap_or_default()
            )));
        }
        let Some(additions) = transaction.additions(queues, cx) else {
            return Ok(Outcome::stall(connection, cx));
        };
        let all = || additions.iter().map(|(&queue, &depth)| (queue, depth));
        if let Some(admission) = queues.wait_for_dead_letters(all(), self, cx) {
            self.apply_back_pressure(connection, admission, cx);
            return Ok(Outcome::Retry);
        }
        let full = all().find(|&(queue, depth)| queues.refuses(queue, depth, self, cx));
        if let Some((queue, depth)) = full {
            queues.count_refused(queue, depth.messages);
            return Err(BrokerError::precondition(format_args!(
                "partial tx completion avoided: {} is full, so the transaction was rolled back",
                queues[queue].resource()
            )));
        }
        if !additions.is_empty() {
            cx.batcher.submit_appends();
            let transaction = self.channels[key].open_transaction();
            let admission = transaction.admit(cx);
            if !self.apply_back_pressure(connection, admission, cx) {
                return Ok(Outcome::Retry);
            }
            let transaction = self.channels[key].open_transaction();
            if !transaction.provide_buffers(queues, cx) {
                return Ok(Outcome::stall(connection, cx));
            }
        }

        let mut transaction = self.take_transaction(key);
        cx.work.add(transaction.operations / 2);
        cx.atomically(|cx| {
            for publish in &mut transaction.publishes {
                publish.envelope.stamp(cx.now);
                let mut routed = Routed {
                    message: publish.envelope.message(),
                    flags: publish.flags,
                    id: publish.id,
                    route: std::mem::take(&mut publish.route),
                };
                let duplicates = queues.find_duplicates(&routed, cx).unwrap_or_default();
                self.accept(key, &mut routed, publish.feedback, &duplicates, queues, cx);
                self.append(key, &routed, queues, cx);
            }
            for (_, range, settlement) in transaction.settlements.drain(..) {
                self.apply_settlement(key, range, settlement, queues, cx);
            }
        });
        if transaction.bytes > LARGE_BYTES {
            cx.discard(transaction);
        }
        let written = self.connections[connection].written;
        Ok(Outcome::once_applied(Answer::Done, written, cx))
    }

    /// Empties a channel's transaction, if it has one.
    fn take_transaction(&mut self, key: ChannelKey) -> Transaction {
        let channel = &mut self.channels[key];
        let transaction = channel.transaction.as_deref_mut();
        let taken = transaction.map(std::mem::take).unwrap_or_default();
        let connection = channel.connection;
        let held = self.connections[connection].transaction_bytes;
        self.set_transaction_bytes(connection, held - taken.bytes);
        taken
    }
}

impl Transaction {
    /// What it would add to each queue, duplicates aside; `None` if ids have to be read first. It drops
    /// the queues that are gone from its routes.
    fn additions(&mut self, queues: &mut Queues, cx: &Context) -> Option<HashMap<QueueKey, Depth>> {
        let mut additions = HashMap::<_, Depth>::default();
        let mut seen = HashSet::default();
        let mut is_known = true;
        for publish in &mut self.publishes {
            let targets = &mut publish.route.queues;
            targets.retain(|&mut key| queues.get(key).is_some_and(|queue| !queue.is_deleted()));
            let depth = Depth::of(&publish.envelope.message());
            for &queue in targets.iter() {
                if let Some(id) = publish.id
                    && queues[queue].features().deduplication_ms.is_some()
                {
                    let is_duplicate = queues.is_duplicate(queue, id, cx);
                    is_known &= is_duplicate.is_some();
                    if is_duplicate != Some(false) || !seen.insert((queue, id)) {
                        continue;
                    }
                }
                let sum = additions.entry(queue).or_default();
                *sum = *sum + depth;
            }
        }
        is_known.then_some(additions)
    }

    fn admit(&self, cx: &mut Context) -> Admission {
        let mut copies = 0;
        let mut bytes = 0;
        let mut has_entries = false;
        for publish in &self.publishes {
            copies += publish.route.queues.len();
            bytes += publish.envelope.len() * publish.route.queues.len();
            has_entries |= entries(publish.id, publish.flags, &publish.route) > 0;
        }
        if has_entries && Queues::is_far_over_budget(cx) {
            return Admission::Busy;
        }
        cx.batcher.admit(bytes.div_ceil(copies), copies)
    }

    /// Gives the open batch the memory for a large transaction. Returns false while that is being mapped.
    fn provide_buffers(&mut self, queues: &Queues, cx: &mut Context) -> bool {
        if self.bytes <= LARGE_BYTES {
            return true;
        }
        if let Some([transient, durable]) = self.buffers.finish() {
            cx.batcher.commit.set_payload_buffers(durable, transient);
            return true;
        }
        if !self.buffers.is_reading() {
            let sizes = [false, true].map(|durable| {
                let stored = self.publishes.iter().filter(|one| {
                    let message = one.envelope.message();
                    let mut targets = one.route.queues.iter();
                    message.source.is_none()
                        && targets.any(|&key| queues[key].stores(&message) == durable)
                });
                stored.map(|one| one.envelope.len() + PUBLISH_BYTES).sum()
            });
            // Zeroes would be left unmapped.
            self.buffers.start(QueueKey::default(), cx, move |_| {
                sizes.map(|bytes| vec![1; bytes])
            });
        }
        false
    }
}
