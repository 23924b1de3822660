//! A model of the broker, which follows each message through each of its queues. It fails on a
//! delivery that must not happen or, at the end, on a delivery that is missing.

use std::collections::HashMap;

use crate::events::Events;
use crate::message::{FRAME_BYTES, TestMessage};
use crate::operations::{Operation, Operations};
use crate::topology::{DELIVERY_LIMIT, FIRST_RETRY, QUEUE_TTL, Queue, Route};
use crate::transport::{Incoming, Settlement};
use crate::world::Moment;

/// A message's id, and a queue.
type Place = (usize, Queue);

/// What consumers have seen of a message in one queue.
#[derive(Clone, Copy, Debug)]
struct Trace {
    last_seen: Moment,
    /// The number of deliveries in that run of the broker.
    deliveries: u32,
    /// The ack or reject of the last delivery.
    settled: Option<(Operation, Settlement)>,
}

pub(crate) struct Model {
    pub operations: Operations,
    messages: Vec<(TestMessage, Operation)>,
    traces: HashMap<Place, Trace>,
    pub deliveries: u64,
    events: Events,
}

impl Model {
    pub(crate) fn new(events: Events) -> Self {
        Self {
            operations: Operations::new(events.clone()),
            messages: Vec::new(),
            traces: HashMap::new(),
            deliveries: 0,
            events,
        }
    }

    pub(crate) fn messages(&self) -> usize {
        self.messages.len()
    }

    /// Records the message that `compose` makes for the next id.
    pub(crate) fn record(
        &mut self,
        operation: Operation,
        compose: impl FnOnce(usize) -> TestMessage,
    ) -> TestMessage {
        let message = compose(self.messages.len());
        self.messages.push((message, operation));
        message
    }

    pub(crate) fn settle(&mut self, place: Place, operation: Operation, how: Settlement) {
        self.traces.get_mut(&place).unwrap().settled = Some((operation, how));
    }

    /// The message that has arrived, which must be intact, and not from an uncommitted transaction.
    pub(crate) fn identify(&self, incoming: &Incoming) -> (TestMessage, Operation) {
        let entry = incoming.id.parse().ok();
        let Some(&(message, operation)) = entry.and_then(|id: usize| self.messages.get(id)) else {
            panic!("{:?} arrived, and was never sent", incoming.id);
        };
        assert!(incoming.body == message.body(), "damaged: {message:?}");
        let is_submitted = self.operations.of(operation).is_submitted;
        assert!(is_submitted, "arrived with no commit: {message:?}");
        (message, operation)
    }

    /// Records a delivery that the broker has not requeued, and returns whether it is the first one
    /// seen.
    pub(crate) fn receive(
        &mut self,
        queue: Queue,
        incoming: &Incoming,
        now: Moment,
    ) -> (TestMessage, bool) {
        let (message, operation) = self.identify(incoming);
        // A transient message may be seen before a sync, and so proves nothing about the disk.
        if message.persistent {
            let evidence = format_args!("{message:?} arrived in {queue:?}");
            self.operations.learn(operation, true, evidence);
        }
        if queue == Queue::Dead {
            self.check_death(&message, incoming, now);
        } else {
            let is_due = message.route.queues().contains(&queue);
            assert!(is_due, "strayed to {queue:?}: {message:?}");
            let is_dead = self.traces.contains_key(&(message.id, Queue::Dead));
            assert!(!is_dead, "dead, and still in {queue:?}: {message:?}");
        }
        let is_due = now.is_past(message.sent, message.delay);
        assert!(is_due, "early, at {now:?}: {message:?}");

        let earlier = self.traces.get(&(message.id, queue)).copied();
        let mut deliveries = 1;
        if let Some(earlier) = earlier {
            self.check_redelivery(&message, queue, incoming, earlier);
            if earlier.last_seen.run == now.run {
                deliveries += earlier.deliveries;
                self.check_retry(&message, queue, earlier, now);
            }
        }
        let trace = Trace {
            last_seen: now,
            deliveries,
            settled: None,
        };
        self.traces.insert((message.id, queue), trace);
        self.count(&message, now);
        (message, earlier.is_none())
    }

    fn check_redelivery(
        &mut self,
        message: &TestMessage,
        queue: Queue,
        incoming: &Incoming,
        earlier: Trace,
    ) {
        let is_marked = incoming.redelivered;
        assert!(is_marked, "repeated in {queue:?} with no mark: {message:?}");
        if let Some((operation, how)) = earlier.settled {
            let evidence = format_args!("{message:?} is back in {queue:?} after its {how:?}");
            self.operations.learn(operation, false, evidence);
        }
        self.events.note("arrived", "again");
    }

    /// Only within one run of the broker, since a crash may lose an attempt and its wait.
    fn check_retry(&self, message: &TestMessage, queue: Queue, earlier: Trace, now: Moment) {
        if queue != Queue::Jobs {
            return;
        }
        let attempts = earlier.deliveries;
        assert!(attempts <= DELIVERY_LIMIT, "past its limit: {message:?}");
        let has_waited = now.is_past(earlier.last_seen, FIRST_RETRY * (1 << (attempts - 1)));
        assert!(has_waited, "retried at {now:?}: {earlier:?}, {message:?}");
        self.events.note("arrived", "after a back-off");
    }

    fn check_death(&mut self, message: &TestMessage, incoming: &Incoming, now: Moment) {
        let source = message.route.queues()[0];
        let Some(cause) = source.cause_of_death() else {
            panic!("died in a queue with no dead letters: {message:?}");
        };
        assert_eq!(
            incoming.cause_of_death.as_deref(),
            Some(cause),
            "{message:?}"
        );
        let trace = self.traces.get(&(message.id, source));
        let settled = trace.and_then(|trace| trace.settled);
        let was_rejected = matches!(settled, Some((_, Settlement::Reject)));
        let had_cause = match source {
            Queue::Rejecting => was_rejected,
            Queue::Expiring => now.is_past(
                message.sent,
                message.ttl.unwrap_or(QUEUE_TTL).min(QUEUE_TTL),
            ),
            // Attempts that were lost on their way count too, so any job may reach its limit.
            _ => true,
        };
        assert!(had_cause, "{cause} for no reason, at {now:?}: {message:?}");
        if let Some((operation, how)) = settled.filter(|_| message.persistent || !was_rejected) {
            let evidence = format_args!("{message:?} is dead after its {how:?}");
            self.operations.learn(operation, was_rejected, evidence);
        }
        self.events.note("died", cause);
    }

    fn count(&mut self, message: &TestMessage, now: Moment) {
        self.deliveries += 1;
        let is_delayed = !message.delay.is_zero();
        let by_exchange = message.route == Route::Later;
        for (happened, event, subject) in [
            (message.size == 0, "arrived", "empty"),
            (message.size > FRAME_BYTES, "arrived", "large"),
            (!message.persistent, "arrived", "transient"),
            (message.sent.run < now.run, "arrived", "after a restart"),
            (by_exchange, "delayed", "in an exchange"),
            (is_delayed && !by_exchange, "delayed", "in a queue"),
        ] {
            self.events.note_if(happened, event, subject);
        }
    }

    /// Requires that no delivery is missing. The broker must be empty, and in its run `last_run`.
    pub(crate) fn audit(&mut self, last_run: u32) {
        // A message that was never redelivered was removed, so the rest of that transaction must
        // have taken effect too.
        for (&(id, queue), trace) in &self.traces {
            if let Some((operation, _)) = trace.settled
                && let (message, _) = self.messages[id]
                && message.persistent
                && !(queue != Queue::Dead && self.traces.contains_key(&(id, Queue::Dead)))
            {
                let evidence = format_args!("{message:?} never came back to {queue:?}");
                self.operations.learn(operation, true, evidence);
            }
        }
        let owed: Vec<_> = (self.messages.iter())
            .filter(|(_, operation)| self.operations.of(*operation).is_done == Some(true))
            .filter(|(message, _)| message.persistent || message.sent.run == last_run)
            .flat_map(|(message, _)| message.route.queues().iter().map(move |&to| (message, to)))
            .filter_map(|(message, queue)| Some((self.owing(message.id, queue)?, message)))
            .collect();
        let some = &owed[..owed.len().min(5)];
        assert!(owed.is_empty(), "{} are lost, as {some:?}", owed.len());
    }

    /// How many messages have left a drained queue by an ack in this run. An ack that was lost is
    /// followed by another delivery, or by the message's death.
    pub(crate) fn acked_in(&self, queue: Queue, run: u32) -> u64 {
        let has_died = |id| queue != Queue::Dead && self.traces.contains_key(&(id, Queue::Dead));
        let acked = self.traces.iter().filter(|&(&(id, place), trace)| {
            let is_acked = matches!(trace.settled, Some((_, Settlement::Ack)));
            place == queue && trace.last_seen.run == run && is_acked && !has_died(id)
        });
        acked.count() as u64
    }

    /// The queue that must still deliver a message that was put into `queue`.
    fn owing(&self, id: usize, queue: Queue) -> Option<Queue> {
        if queue != Queue::Dead && self.traces.contains_key(&(id, Queue::Dead)) {
            return self.owing(id, Queue::Dead);
        }
        match self
            .traces
            .get(&(id, queue))
            .and_then(|trace| trace.settled)
        {
            Some((_, Settlement::Reject)) => Some(Queue::Dead),
            Some((operation, _)) if self.operations.of(operation).is_submitted => None,
            _ => Some(queue),
        }
    }
}
