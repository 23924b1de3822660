//! Dead-lettering: moves a message that was rejected, expired or dropped on to another exchange.
//!
//! The append to the new queues and the removal from the old one are in one batch. Until that can be
//! made, the message is a pending dead letter of the old queue.

use mq_proto::amqp::Properties;
use mq_storage::Admission;

use super::backlog::{Depth, Obstacle, Reason};
use super::death::XDeath;
use super::features::Overflow;
use super::{Exit, Forwarder, Publisher, Queue, Queues, Routed};
use crate::core::api::{Envelope, EnvelopeRef, Message, MessageFlags, Millis, QueueKey};
use crate::core::definitions::{Origin, Route};
use crate::core::step::{BatchId, Context, Counted, Uptime, wait_ms, work};

/// How many full queues may dead-letter one refused publish.
const MAX_REFUSED_COPIES: usize = 4096;

/// How many copies one message may come to by being dead-lettered again and again with no client's
/// doing, and how many once it has met a cycle.
const MAX_COPIES: u64 = 10_000;
const MAX_COPIES_IN_CYCLE: u64 = 100;

/// How the moves of a queue's dead letters are going.
#[derive(Default)]
pub(super) struct Moves {
    /// The store has not admitted the last one, for this reason. It is tried again then.
    refused: Option<(Admission, Uptime)>,
    /// The last batch with one.
    latest: BatchId,
    has_logged_cycle: bool,
}

impl Moves {
    pub(super) fn retry_at(&self) -> Option<Uptime> {
        self.refused.map(|(_, at)| at)
    }

    pub(super) fn try_again(&mut self) {
        self.refused = None;
    }

    pub(super) fn latest(&self) -> BatchId {
        self.latest
    }
}

/// What becomes of a dead letter if a target is full.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfFull {
    /// It is blocked if that is its only target, and otherwise waits in the target. This is the group
    /// that it is in now.
    Block(Option<Obstacle>),
    /// For a queue that has been deleted.
    WaitInTarget,
    /// For a publish that was refused: its publisher has been told.
    SkipTarget,
}

enum Forwarded {
    /// It has moved on, or was dropped.
    Left(Exit),
    Blocked(Obstacle),
    NotAdmitted(Admission),
}

impl Queue {
    /// Whether the disk had no room for its last dead letter.
    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self.moves.refused, Some((Admission::DiskFull, _)))
    }
}

impl Forwarder<'_> {
    /// Moves a queue's dead letters on, as far as they are at hand and there is room.
    pub(crate) fn move_dead_letters(&mut self, key: QueueKey, cx: &mut Context) {
        if self.queues.all[key].flow.take_new_routes() {
            self.queues.forget_obstacles(key);
        }
        let moves = &mut self.queues.all[key].moves;
        moves.refused.take_if(|(_, at)| *at <= cx.uptime);
        let slice = self.queues.slice(cx);
        while let queue = &self.queues[key]
            && queue.backlog.has_dead_letters_to_try()
            && queue.moves.refused.is_none()
            && self.queues.may_go_on(key, slice, cx)
        {
            let queue = &mut self.queues.all[key];
            let Some(letter) = queue.backlog.next_dead_letter(cx) else {
                break;
            };
            let if_full = if queue.is_deleted {
                IfFull::WaitInTarget
            } else {
                IfFull::Block(letter.group)
            };
            let dead = EnvelopeRef(&letter.envelope);
            let reason = letter.reason;
            cx.atomically(|cx| match self.forward(key, dead, reason, if_full, cx) {
                Forwarded::NotAdmitted(admission) => {
                    let at = cx.uptime + wait_ms(admission);
                    self.queues.all[key].moves.refused = Some((admission, at));
                }
                Forwarded::Blocked(obstacle) => self.queues.block(key, &letter, obstacle),
                Forwarded::Left(exit) => {
                    self.queues.count_exit(key, exit, 1, cx);
                    let backlog = &mut self.queues.all[key].backlog;
                    backlog.remove_dead_letter(&letter, &mut cx.batcher);
                    if letter.group.is_some() {
                        // A delayed message may have waited for that room.
                        self.queues.mark_dirty(key);
                    }
                }
            });
        }
        let queue = &mut self.queues.all[key];
        if queue.is_deleted && queue.is_out_of_space() {
            // Its own messages may be what fills the disk, and nobody can purge it now.
            let before = queue.backlog.len();
            queue.backlog.purge_messages(&mut cx.batcher);
            let removed = before - queue.backlog.len();
            self.queues.count_exit(key, Exit::QueueDeleted, removed, cx);
        }
    }

    /// Dead-letters a message that full queues have refused, where they ask for that and it can be done now.
    pub(crate) fn forward_refused(
        &mut self,
        mut full: Vec<QueueKey>,
        refused: &Routed<'_>,
        cx: &mut Context,
    ) {
        full.retain(|&key| {
            let limits = self.queues[key].features.limits;
            limits.is_some_and(|limits| limits.overflow == Overflow::RejectAndDeadLetter)
        });
        if !full.is_empty() {
            let envelope = Envelope::with_flags(&refused.message, refused.flags, Millis::default())
                .into_bytes();
            for key in full.into_iter().take(MAX_REFUSED_COPIES) {
                let dead = EnvelopeRef(&envelope);
                cx.atomically(|cx| {
                    self.forward(key, dead, Reason::MaxLength, IfFull::SkipTarget, cx)
                });
            }
        }
    }

    /// Appends a dead letter to its targets.
    fn forward(
        &mut self,
        key: QueueKey,
        dead: EnvelopeRef<'_>,
        reason: Reason,
        if_full: IfFull,
        cx: &mut Context,
    ) -> Forwarded {
        cx.work.add(work::MOVE);
        cx.work.add_bytes(dead.0.len());
        let queue = &mut self.queues.all[key];
        queue.flow.open_window();
        let can_wait = matches!(if_full, IfFull::Block(_));
        let is_kept = can_wait && queue.features.keeps_unroutable(reason);
        let without_route = |is_kept: bool| match is_kept {
            true => Forwarded::Blocked(Obstacle::NoRoute),
            false => Forwarded::Left(Exit::Unroutable),
        };
        let Some(destination) = queue.features.dead_letter.clone() else {
            return without_route(is_kept);
        };
        let from = Publisher::DeadLetters(queue.name.clone());
        let name = destination.exchange.as_bytes();
        let exchange = match self.definitions.require_exchange(queue.vhost, name) {
            _ if name.is_empty() => None,
            Ok(exchange) => Some(exchange),
            Err(_) => return without_route(is_kept),
        };
        let new_key = destination.routing_key.as_deref().map(str::as_bytes);
        let death = XDeath::new(dead, &queue.name, reason, new_key.is_none(), cx.now);
        let rekeyed = new_key.is_some() || dead.flags().rekeyed;
        let original = queue.outgoing(dead);
        let mut message = Message {
            exchange: name,
            routing_key: new_key.unwrap_or(original.routing_key),
            properties: &death.properties,
            ..original
        };
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let Ok(mut route) = self.definitions.route(
            queue.vhost,
            exchange,
            &message,
            &properties,
            Origin::Broker { rekeyed },
            &cx.work,
        ) else {
            // The bindings make routing it too much work.
            return without_route(can_wait);
        };
        let is_routed = !route.queues.is_empty();
        let counted = death.with_copies(self.queues.cut_cycles(key, &death, &mut route));
        message.properties = counted.as_deref().unwrap_or(message.properties);

        let depth = Depth::of(&message);
        let flags = MessageFlags {
            has_bcc: route.has_bcc,
            dead_lettered: true,
            rekeyed,
            ..MessageFlags::of(&properties)
        };
        if route.queues.is_empty() && route.requesters.is_empty() {
            if is_kept {
                return Forwarded::Blocked(Obstacle::NoRoute);
            }
            cx.note_passage(&route.exchanges, &message, flags);
            if is_routed {
                return Forwarded::Left(Exit::Cyclic);
            }
            let what = Counted::DropUnroutable;
            cx.traffic
                .count_unroutable(&route.exchanges, message.routing_key, what, cx.now);
            return Forwarded::Left(Exit::Unroutable);
        }
        if let (&[target], IfFull::Block(group)) = (&route.queues[..], if_full)
            && let Some(obstacle) = self.obstacle(key, target, group, depth, cx)
        {
            return Forwarded::Blocked(obstacle);
        }
        if if_full == IfFull::SkipTarget {
            let targets = &mut route.queues;
            targets.retain(|&mut target| !self.queues.refuses(target, depth, self.clients, cx));
        }
        match cx
            .batcher
            .admit(message.envelope_bytes(), route.queues.len())
        {
            Admission::Open => self.queues.narrow_window(key, &route.queues, depth),
            closed => return Forwarded::NotAdmitted(closed),
        }
        cx.note_passage(&route.exchanges, &message, flags);
        let routed = Routed {
            message,
            flags,
            id: None,
            route,
        };
        self.clients.deliver_replies(&routed, cx);
        let is_durable = match (routed.route.queues.len(), if_full) {
            (1, IfFull::Block(_)) | (_, IfFull::SkipTarget) => {
                self.queues.append(&routed, &[], &from, cx)
            }
            _ => self.append_when_there_is_room(&routed, Some(key), &from, cx),
        };
        if is_durable {
            self.queues.all[key].moves.latest = cx.batcher.open_batch();
        }
        Forwarded::Left(Exit::DeadLettered(reason))
    }

    /// What keeps a dead letter, which is in `group`, out of its only target.
    fn obstacle(
        &self,
        source: QueueKey,
        target: QueueKey,
        group: Option<Obstacle>,
        depth: Depth,
        cx: &Context,
    ) -> Option<Obstacle> {
        let full = Obstacle::Full(target);
        let would_overtake = group != Some(full) && self.queues[source].backlog.is_blocked_by(full);
        (would_overtake || self.refuses_from(Some(source), target, depth, cx)).then_some(full)
    }
}

impl Queues {
    /// Takes the queues out of a route that would close a cycle, or that would multiply a dead letter
    /// beyond its limit. Returns how many copies it has come to.
    fn cut_cycles(&mut self, key: QueueKey, death: &XDeath, route: &mut Route) -> u64 {
        let targets = &mut route.queues;
        let queues = &self.all;
        let routed = targets.len();
        targets.retain(|&mut target| !death.would_cycle(&queues[target].name));
        let is_cyclic = targets.len() < routed;
        let passes_on = |target: &QueueKey| queues[*target].features.dead_letters_by_itself();
        let branches = targets.iter().filter(|target| passes_on(target)).count() as u64;
        let copies = death.copies.saturating_mul(branches.max(1));
        let most = if is_cyclic {
            MAX_COPIES_IN_CYCLE
        } else {
            // A first fan-out, however wide, is what the bindings ask for.
            MAX_COPIES.max(branches)
        };
        let is_cut = branches > 1 && copies > most;
        if is_cut {
            targets.retain(|target| !passes_on(target));
        }
        let queue = &mut self.all[key];
        if (is_cyclic || is_cut) && !std::mem::replace(&mut queue.moves.has_logged_cycle, true) {
            let problem = if is_cyclic {
                "dead-letter cycle: a message does not go back to a queue that it has died in"
            } else {
                "dead-letter chain: a message that has multiplied goes to no queue that would pass it on"
            };
            let died_in = death.died_in();
            tracing::warn!(parent: None, vhost = &*queue.vhost_name, queue = &*queue.name, ?died_in, copies, limit = most, "{problem}");
        }
        if is_cut { death.copies } else { copies }
    }
}
