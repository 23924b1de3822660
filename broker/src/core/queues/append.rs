//! Admits a routed message, and appends it to its queues, at once or after its delay.

use mq_storage::Admission;

use super::schedule::{Key, ScheduleKind};
use super::{Clients, Depth, Publisher, Queues, Routed};
use crate::core::api::{Message, MessageFlags, Millis, QueueKey};
use crate::core::step::{Context, Counted, work};

/// Working space beyond this is not kept.
const KEPT_BYTES: usize = 256 << 10;

impl Queues {
    /// Whether a client's message can be appended now. If so, also the queues that have it already.
    #[inline]
    pub(crate) fn admit_publish(
        &mut self,
        routed: &Routed<'_>,
        clients: &dyn Clients,
        cx: &mut Context,
    ) -> (Admission, Vec<QueueKey>) {
        let message = &routed.message;
        let route = &routed.route;
        let admission = cx
            .batcher
            .admit(message.envelope_bytes(), route.queues.len());
        if admission != Admission::Open {
            return (admission, Vec::new());
        }
        let additions = route.queues.iter().map(|&key| (key, Depth::of(message)));
        if let Some(admission) = self.wait_for_dead_letters(additions, clients, cx) {
            return (admission, Vec::new());
        }
        let takes_memory = routed.id.is_some() || route.delay_ms > 0 || routed.flags.has_own_ttl;
        if !(takes_memory && Self::is_far_over_budget(cx))
            && let Some(duplicates) = self.find_duplicates(routed, cx)
        {
            return (Admission::Open, duplicates);
        }
        (Admission::Busy, Vec::new())
    }

    /// Appends an admitted message, and returns whether any copy is durable. In the queues in `full`,
    /// which is sorted, a message with no delay goes to the schedule too, due at once.
    #[inline]
    pub(crate) fn append(
        &mut self,
        routed: &Routed<'_>,
        full: &[QueueKey],
        from: &Publisher,
        cx: &mut Context,
    ) -> bool {
        let id = routed.id;
        let route = &routed.route;
        self.count_arrival(&route.queues, from, cx);
        let message = (&routed.message, routed.flags);
        if id.is_none() && route.delay_ms == 0 && full.is_empty() {
            return self.append_now(&route.queues, message, cx);
        }
        cx.work.add(route.queues.len() as u64 * work::CHANGE);
        let [mut now, mut delayed, mut waiting] =
            [(); 3].map(|()| smallvec::SmallVec::<[_; 4]>::new());
        for &key in &route.queues {
            let queue = &mut self.all[key];
            if let Some(id) = id.filter(|_| queue.features.deduplication_ms.is_some()) {
                let stored = queue.backlog.store_queue_for(&routed.message);
                queue.ids.get_or_insert_default().insert(id, stored, cx);
            }
            if route.delays_queues || queue.delays_for().is_some() {
                delayed.push(key);
            } else if full.binary_search(&key).is_ok() {
                waiting.push(key);
            } else {
                now.push(key);
            }
        }
        self.append_now(&now, message, cx)
            | self.append_later(&delayed, message, cx.now.after(route.delay_ms), cx)
            | self.append_later(&waiting, message, cx.now, cx)
    }

    #[inline]
    pub(super) fn count_arrival(&mut self, targets: &[QueueKey], from: &Publisher, cx: &Context) {
        for &key in targets {
            let queue = &mut self.all[key];
            queue.account.count(Counted::Publish, 1, cx);
            queue.publishers.count(from, cx.now);
        }
    }

    /// Makes a message ready in each of `targets`, and returns whether any copy is durable.
    #[inline]
    pub(super) fn append_now(
        &mut self,
        targets: &[QueueKey],
        (message, flags): (&Message<'_>, MessageFlags),
        cx: &mut Context,
    ) -> bool {
        if targets.is_empty() {
            return false;
        }
        let mut is_durable = false;
        self.lanes.clear();
        for &key in targets {
            let queue = &mut self.all[key];
            let priority = queue.features.priorities.level(flags.priority);
            let flags = MessageFlags { priority, ..flags };
            let lane = queue
                .backlog
                .append(message, flags, queue.consumers > 0, &mut cx.batcher);
            self.lanes.push(lane);
            is_durable |= lane.queue.is_durable();
            if !lane.queue.is_durable() {
                self.mark_dirty(key);
            }
        }
        cx.work.add(targets.len() as u64 * work::MESSAGE);
        if let Some(envelope) = message.shared_envelope(flags, cx.now) {
            cx.batcher.append_shared(&self.lanes, envelope);
        } else {
            cx.work.add_bytes(message.body.len());
            message.with_envelope(flags, cx.now, |parts| cx.batcher.append(&self.lanes, parts));
        }
        if flags.has_own_ttl {
            self.note_expiration(targets, message, cx);
        }
        is_durable
    }

    /// Has a message wait in the schedule of each of `targets`, and returns whether any copy is durable.
    pub(super) fn append_later(
        &mut self,
        targets: &[QueueKey],
        (message, flags): (&Message<'_>, MessageFlags),
        due: Millis,
        cx: &mut Context,
    ) -> bool {
        if targets.is_empty() {
            return false;
        }
        cx.work.add_bytes(2 * message.body.len());
        self.entry
            .extend_from_slice(&Key::next(due, &cx.batcher).to_bytes());
        message.with_envelope(flags, cx.now, |parts| {
            for part in parts {
                self.entry.extend_from_slice(part);
            }
        });
        self.lanes.clear();
        for &key in targets {
            let backlog = &mut self.all[key].backlog;
            let stored = backlog.store_queue_for(message);
            let schedule = backlog.schedule(ScheduleKind::Delays);
            self.lanes.push(schedule.add(stored, &self.entry, cx));
            schedule.add_body_bytes(stored, message.body.len() as i64, &mut cx.batcher);
            self.mark_dirty(key);
        }
        cx.batcher.append(&self.lanes, &[&self.entry]);
        self.entry.clear();
        self.entry.shrink_to(KEPT_BYTES);
        self.lanes.iter().any(|lane| lane.queue.is_durable())
    }
}
