//! Delayed messages: they wait in a schedule, and one batch takes each out and puts it into its queues.
//!
//! A publish with a delay of its own waits in each queue that it was routed to. A delayed exchange has
//! a *delay queue*, which no client can name, and routes a message only when that queue releases it.

use mq_proto::amqp::{Properties, Value};
use mq_storage::Admission;

use super::admission::{Admitted, require_open};
use super::{Depth, Forwarder, Publisher, Queues, Routed, ScheduleKind};
use crate::core::api::{EnvelopeRef, QueueKey, edit_headers};
use crate::core::definitions::Origin;
use crate::core::routing::delay::{MAX_DELAY_MS, header_delay_ms};
use crate::core::step::{Context, Counted};

/// How long messages that have lost their exchange wait for its other bindings, once it has one again.
const REBINDING_MS: u64 = 10_000;

/// How long a message waits again if the bindings make routing it too much work.
const POSTPONED_MS: u64 = 60_000;

/// The header is negated, as RabbitMQ's plugin does: it tells of the wait, and causes no second one.
fn with_delay_spent(encoded: &[u8]) -> Option<Vec<u8>> {
    let headers = Properties::decode(encoded).ok()?.headers;
    let ms = header_delay_ms(headers).ok().filter(|&ms| ms > 0)?;
    let spent = -ms.cast_signed();
    let value = i32::try_from(spent).map_or(Value::I64(spent), Value::I32);
    Some(edit_headers(encoded, |_, headers| {
        _ = headers.insert("x-delay", value)
    }))
}

impl Queues {
    /// An exchange has taken over a delay queue that existed already. If damage had taken the exchange,
    /// and it has just been declared again, the messages wait until it has bindings.
    pub(crate) fn adopt_delay_queue(&mut self, key: QueueKey, awaits_binding: bool, cx: &Context) {
        self.all[key].schedules_at = cx.uptime + MAX_DELAY_MS * u64::from(awaits_binding);
        self.mark_dirty(key);
    }

    /// A delay queue's exchange has got a binding.
    pub(crate) fn resume_delay_queue(&mut self, key: QueueKey, cx: &Context) {
        let resumes = &mut self.all[key].schedules_at;
        *resumes = (cx.uptime + REBINDING_MS).min(*resumes);
        self.mark_dirty(key);
    }
}

impl Forwarder<'_> {
    /// Moves a queue's first delayed message on. Returns false if it is not due, or if it waits for
    /// something that will give its queue a turn.
    pub(super) fn release_next(&mut self, key: QueueKey, cx: &mut Context) -> Admitted<bool> {
        let backlog = &mut self.queues.all[key].backlog;
        let Some((stored, entry)) = backlog.next_due(ScheduleKind::Delays, cx) else {
            return Ok(false);
        };
        let envelope = EnvelopeRef(entry.contents());
        cx.atomically(|cx| {
            let is_moved = if self.queues[key].delays_for().is_some() {
                self.route_due(key, envelope, cx)?
            } else {
                self.enqueue_due(key, envelope, cx)?
            };
            if is_moved {
                let schedule = self.queues.all[key].backlog.schedule(ScheduleKind::Delays);
                schedule.remove_next(cx.now, &mut cx.batcher);
                let body_bytes = envelope.message().body.len() as i64;
                schedule.add_body_bytes(stored, -body_bytes, &mut cx.batcher);
            }
            Ok(is_moved)
        })
    }

    /// A full queue takes it when a message has left, which gives the queue a turn.
    fn enqueue_due(
        &mut self,
        key: QueueKey,
        due: EnvelopeRef<'_>,
        cx: &mut Context,
    ) -> Admitted<bool> {
        let queues = &mut *self.queues;
        let message = due.message();
        let blocked = queues[key].backlog.blocked();
        if queues[key].ready() + blocked.messages > 0
            && queues.is_full(key, Depth::of(&message), blocked, self.clients)
        {
            return Ok(false);
        }
        require_open(cx.batcher.admit(message.envelope_bytes(), 1))?;
        queues.append_now(&[key], (&message, due.all_flags()), cx);
        Ok(true)
    }

    fn route_due(
        &mut self,
        key: QueueKey,
        envelope: EnvelopeRef<'_>,
        cx: &mut Context,
    ) -> Admitted<bool> {
        let queues = &mut *self.queues;
        let definitions = &mut *self.definitions;
        let vhost = queues[key].vhost;
        let name = queues[key].delays_for().unwrap_or_default();
        let Ok(exchange) = definitions.require_exchange(vhost, name.as_bytes()) else {
            return Ok(false);
        };
        let from = Publisher::DelayedExchange(definitions.exchange(exchange).name.clone());
        let flags = envelope.all_flags();
        let mut message = queues[key].outgoing(envelope);
        let edited = with_delay_spent(message.properties);
        message.properties = edited.as_deref().unwrap_or(message.properties);
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let rekeyed = flags.rekeyed;
        let exchange = Some(exchange);
        let origin = Origin::Broker { rekeyed };
        let route = definitions.route(vhost, exchange, &message, &properties, origin, &cx.work);
        let Ok(route) = route else {
            require_open(cx.batcher.admit(message.envelope_bytes(), 1))?;
            tracing::warn!(parent: None, exchange = name, "a delayed message waits another minute, since routing it takes too many steps");
            let due = cx.now + POSTPONED_MS;
            queues.append_later(&[key], (&envelope.message(), flags), due, cx);
            return Ok(true);
        };
        let id = queues.identify(&route.queues, &properties);
        let mut routed = Routed {
            message,
            flags,
            id: id.filter(|_| !flags.dead_lettered),
            route,
        };
        let duplicates = queues.find_duplicates(&routed, cx).ok_or(Admission::Busy)?;
        require_open(
            cx.batcher
                .admit(message.envelope_bytes(), routed.route.queues.len()),
        )?;
        let route = &routed.route;
        // The delayed exchange itself has counted the message when it came.
        cx.note_passage(&route.exchanges[1..], &message, flags);
        if route.queues.is_empty() {
            let what = Counted::DropUnroutable;
            cx.traffic
                .count_unroutable(&route.exchanges, message.routing_key, what, cx.now);
            queues.count_in(vhost, what, cx);
        }
        queues.drop_duplicates(&mut routed, &duplicates);
        self.append_when_there_is_room(&routed, None, &from, cx);
        Ok(true)
    }

    /// Appends a message that may be neither refused nor kept where it is. It waits in the schedule of
    /// any queue that is full, and so holds up no other. `source` is the queue whose dead letter it is.
    pub(super) fn append_when_there_is_room(
        &mut self,
        routed: &Routed<'_>,
        source: Option<QueueKey>,
        from: &Publisher,
        cx: &mut Context,
    ) -> bool {
        let depth = Depth::of(&routed.message);
        let is_full = |&key: &QueueKey| {
            self.refuses_from(source, key, depth, cx)
                || self.queues[key].backlog.has_overdue_delays(cx.now)
        };
        let targets = &routed.route.queues;
        let mut full: Vec<_> = targets.iter().copied().filter(is_full).collect();
        full.sort_unstable();
        if let Some(source) = source.filter(|_| !full.is_empty()) {
            self.queues.all[source].flow.note_parked(&full, depth);
        }
        self.queues.append(routed, &full, from, cx)
    }
}
