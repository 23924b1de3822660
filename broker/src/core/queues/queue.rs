//! A queue's life: it is added, gets other features, is purged, and is deleted and freed.

use std::sync::Arc;

use mq_proto::amqp::Table;
use mq_storage::{LaneId, LaneStatus, Position};

use super::backlog::{Backlog, Durability};
use super::deduplication::Ids;
use super::features::Features;
use super::lanes::LaneUse;
use super::{Account, Exit, Published, Queue, Queues};
use crate::core::api::{EnvelopeRef, Message, QueueKey, Resource};
use crate::core::definitions::{DELAY_QUEUE_PREFIX, Definitions};
use crate::core::step::{BatchId, Context, Meter, Timer, Uptime, Waiter};

/// Changes of the consumer time-out within this time have the channels checked once.
const POLICY_CHANGE_MS: u64 = 100;

/// A queue's figures, for operators.
pub(crate) struct QueueStats {
    pub ready: u64,
    pub unacked: u64,
    /// Those that wait for their time, for their next attempt, or to be dead-lettered.
    pub delayed: u64,
    /// The last kind alone.
    pub dead_letters: u64,
    /// Some may have left the deduplication window already.
    pub remembered_ids: u64,
    /// How many it has dropped since the start.
    pub duplicates: u64,
    pub ready_bytes: u64,
    pub bytes: u64,
    pub consumers: usize,
    pub restored: u64,
    pub account: Account,
    /// The first ready message of each lane.
    pub heads: Vec<(LaneId, Position)>,
}

impl QueueStats {
    /// How many messages the queue has, in any state.
    pub(crate) fn held(&self) -> u64 {
        self.ready + self.unacked + self.delayed
    }
}

impl Queue {
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn resource(&self) -> Resource<'_> {
        Resource {
            kind: "queue",
            name: &self.name,
            vhost: &self.vhost_name,
        }
    }

    #[inline]
    pub(crate) fn features(&self) -> &Features {
        &self.features
    }

    #[inline]
    pub(crate) fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    #[inline]
    pub(crate) fn ready(&self) -> u64 {
        self.backlog.ready()
    }

    pub(crate) fn consumers(&self) -> usize {
        self.consumers
    }

    #[inline]
    pub(crate) fn is_deleted(&self) -> bool {
        self.is_deleted
    }

    /// Whether it would store a message durably.
    pub(crate) fn stores(&self, message: &Message<'_>) -> bool {
        self.backlog.store_queue_for(message).is_durable()
    }

    /// A message that moves on from this queue. If it is stored here, it stays stored. Otherwise a consumer could
    /// get it before the move is on disk, and again after a crash, with no mark.
    pub(crate) fn outgoing<'a>(&self, envelope: EnvelopeRef<'a>) -> Message<'a> {
        let mut message = envelope.message();
        message.persistent |= self.stores(&message);
        message
    }

    /// By when a delivery must be acknowledged. Its time is unknown if the queue had no limit then.
    pub(crate) fn ack_deadline(&self, delivered: Option<Uptime>) -> Option<Uptime> {
        Some(delivered.unwrap_or(self.timed_since) + self.features.consumer_timeout_ms? + 1)
    }

    /// The exchange whose delayed messages it holds, if it is a delay queue.
    pub(crate) fn delays_for(&self) -> Option<&str> {
        self.name.strip_prefix(DELAY_QUEUE_PREFIX)
    }

    pub(crate) fn publishers(&self) -> &[Published] {
        self.publishers.all()
    }

    /// How many messages are ready, unacknowledged and delayed, as in [`stats`](Self::stats), and its meter.
    pub(crate) fn sample(&self) -> ([u64; 3], Meter) {
        let (ready, unacked) = (self.ready(), self.backlog.held());
        (
            [ready, unacked, self.backlog.len() - ready - unacked],
            self.account.meter(),
        )
    }

    pub(crate) fn stats(&self) -> QueueStats {
        let ready = self.backlog.depth();
        let dead_letters = self.backlog.dead_letters().messages;
        QueueStats {
            ready: ready.messages,
            unacked: self.backlog.held(),
            delayed: self.backlog.delayed() + dead_letters,
            dead_letters,
            remembered_ids: self.ids.as_ref().map_or(0, |ids| ids.len() as u64),
            duplicates: self.ids.as_ref().map_or(0, |ids| ids.duplicates()),
            ready_bytes: ready.bytes,
            bytes: self.backlog.live_bytes(),
            consumers: self.consumers,
            restored: self.restored,
            account: self.account(),
            heads: self.backlog.heads().collect(),
        }
    }
}

impl Queues {
    #[inline]
    pub(crate) fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.all.get(key)
    }

    /// Gives a queue that has just been defined its state, with the lanes that the store has of it.
    pub(crate) fn add(
        &mut self,
        key: QueueKey,
        definitions: &Definitions,
        stored: Vec<LaneStatus>,
        cx: &mut Context,
    ) {
        let definition = definitions.queue(key);
        let features = Features::new(&definitions.effective_arguments(key));
        let durability = if !definition.spec.is_stored() {
            Durability::None
        } else if features.is_quorum || definition.name.starts_with(DELAY_QUEUE_PREFIX) {
            // A delayed exchange cannot know yet whether a message will go to a quorum queue.
            Durability::All
        } else {
            Durability::Persistent
        };
        let number = definition.number;
        let transient = cx.batcher.create_transient_queue();
        let mut ids = None::<Box<Ids>>;
        let has_ids = |one: &&LaneStatus| LaneUse::of(one.lane.number) == LaneUse::Ids;
        for lane in stored.iter().filter(has_ids) {
            ids.get_or_insert_default().restore(lane, &cx.pools);
        }
        let mut backlog = Backlog::new(key, number, transient, durability, features.message_ttl_ms);
        backlog.restore(stored, &cx.pools);
        let queue = Queue {
            vhost: definition.vhost,
            vhost_name: definitions.vhost(definition.vhost).name.clone(),
            name: definition.name.clone(),
            auto_delete: definition.spec.auto_delete,
            features,
            restored: backlog.len(),
            backlog,
            ids,
            account: Account::default(),
            publishers: Default::default(),
            consumers: 0,
            is_deleted: false,
            is_dirty: false,
            timer: None,
            is_over_limit: true,
            pauses: 0,
            stalls_requests: false,
            moves: Default::default(),
            flow: Default::default(),
            schedules_at: Uptime::default(),
            timed_since: cx.uptime,
            last_used: cx.uptime,
        };
        self.all.insert(key, queue);
        // Messages may have expired while the broker was stopped, and `x-expires` needs its timer.
        self.mark_dirty(key);
    }

    /// Puts the arguments that a change of policy gives a queue into effect.
    pub(crate) fn set_arguments(&mut self, key: QueueKey, arguments: &Table, cx: &mut Context) {
        let queue = &mut self.all[key];
        let old = std::mem::replace(&mut queue.features, Features::new(arguments));
        queue.backlog.set_message_ttl(queue.features.message_ttl_ms);
        queue.is_over_limit = true;
        queue.last_used = cx.uptime;
        if old.consumer_timeout_ms.is_none() {
            queue.timed_since = cx.uptime;
        }
        if old.consumer_timeout_ms != queue.features.consumer_timeout_ms && queue.backlog.held() > 0
        {
            let at = Uptime((cx.uptime.0 + 1).next_multiple_of(POLICY_CHANGE_MS));
            cx.timers.set(at, Timer::AllAcks);
        }
        self.note_route_change(cx);
        self.mark_dirty(key);
    }

    /// Starts the reads that a new consumer will need first.
    pub(crate) fn add_consumer(&mut self, key: QueueKey, cx: &mut Context) {
        cx.batcher.submit_appends();
        self.all[key].consumers += 1;
        self.all[key].backlog.warm_up(cx);
    }

    pub(crate) fn remove_consumer(&mut self, key: QueueKey, cx: &Context) {
        let queue = &mut self.all[key];
        queue.consumers -= 1;
        // Consumers that leave because the broker stops are not done with their queue.
        if queue.consumers == 0 && queue.auto_delete && !cx.is_stopping {
            self.abandon(key);
        }
        self.note_use(key, cx);
        // A waiting pull may now take what was for consumers only.
        self.mark_dirty(key);
    }

    /// Returns how many messages it has removed, and the batch if that is a durable change.
    pub(crate) fn purge(&mut self, key: QueueKey, cx: &mut Context) -> (u64, Option<BatchId>) {
        if self.all[key].is_out_of_space() {
            // No dead letter can move, so all count as blocked.
            self.forget_obstacles(key);
        }
        self.leave_targets(key);
        self.mark_dirty(key);
        let Queue { backlog, moves, .. } = &mut self.all[key];
        moves.try_again();
        let before = backlog.len();
        let batch = backlog.purge(&mut cx.batcher);
        let removed = before - backlog.len();
        self.count_exit(key, Exit::Purged, removed, cx);
        (removed, batch)
    }

    /// Has a queue deleted that no client has asked to delete.
    pub(crate) fn abandon(&mut self, key: QueueKey) {
        if let Some(queue) = self.all.get_mut(key).filter(|queue| !queue.is_deleted) {
            queue.is_deleted = true;
            self.abandoned.push(key);
        }
    }

    #[inline]
    pub(crate) fn next_abandoned(&mut self) -> Option<QueueKey> {
        self.abandoned.pop()
    }

    /// From now on a queue only moves its dead letters.
    pub(crate) fn delete(&mut self, key: QueueKey) {
        let queue = &mut self.all[key];
        queue.is_deleted = true;
        queue.ids = None;
        self.forget_obstacles(key);
    }

    /// Whether the moves of all of a deleted queue's dead letters are on disk. If not, the queue gets a
    /// turn when they are.
    pub(crate) fn can_free(&self, key: QueueKey, cx: &mut Context) -> bool {
        let queue = &self.all[key];
        if queue.backlog.has_dead_letters() {
            return false;
        }
        let latest = queue.moves.latest();
        let is_on_disk = cx.batcher.is_applied(latest);
        if !is_on_disk {
            cx.batcher.wait_for(latest, Waiter::Queue(key));
        }
        is_on_disk
    }

    /// Ends a deleted queue, with whatever it still holds.
    pub(crate) fn free(&mut self, key: QueueKey, cx: &mut Context) {
        self.leave_targets(key);
        self.count_exit(key, Exit::QueueDeleted, self.all[key].backlog.len(), cx);
        if let Some(mut queue) = self.all.remove(key) {
            cx.timers.reset(&mut queue.timer, None, Timer::Queue(key));
            cx.batcher
                .commit
                .drop_queue(queue.backlog.transient_queue());
            if queue.stalls_requests {
                cx.wake_stalled();
            }
        }
    }

    /// Logs exactly which messages have been delivered. Nothing may be delivered afterwards.
    pub(crate) fn stop(&self, cx: &mut Context) {
        for queue in self.all.values() {
            queue.backlog.log_exact_watermarks(&mut cx.batcher);
        }
    }
}
