//! Follows the way that a queue's dead letters take, and finds what is wrong with it.

use std::sync::Arc;

use mq_proto::amqp::Properties;

use super::backlog::{Obstacle, Reason};
use super::{Depth, Exit, Forwarder, Queue};
use crate::core::api::{Message, QueueKey};
use crate::core::definitions::Origin;
use crate::core::routing::{Kind, MAX_WORK};
use crate::core::step::{Context, Work};

/// The search for a cycle visits this many queues.
const MAX_QUEUES: usize = 64;

/// Of a queue's bindings, this many stand for the keys that its messages have.
const MAX_KEYS: usize = 16;

pub(crate) enum DeadLetterFault {
    MissingExchange(Arc<str>),
    /// This exchange routes none of them.
    NoRoute(Arc<str>),
    /// This target takes no more.
    Full(Arc<str>),
    /// They pass these queues, and come back.
    Cycle(Vec<Arc<str>>),
}

impl Queue {
    /// Whether messages wait in it until they expire, as in the delay queue of a retry loop.
    fn has_waits(&self) -> bool {
        self.features.message_ttl_ms.is_some()
            || self.backlog.has_own_ttls()
            || self.account.left_by(Exit::DeadLettered(Reason::Expired)) > 0
    }
}

impl Forwarder<'_> {
    pub(crate) fn diagnose(&mut self, key: QueueKey, cx: &Context) -> Vec<DeadLetterFault> {
        let queue = &self.queues[key];
        let Some(to) = queue.features.dead_letter.clone() else {
            return Vec::new();
        };
        let exchange = self
            .definitions
            .find_exchange(queue.vhost, to.exchange.as_bytes());
        if exchange.is_none() && !to.exchange.is_empty() {
            return vec![DeadLetterFault::MissingExchange(to.exchange)];
        }
        let mut full: Vec<_> = queue.backlog.full_targets().collect();
        let is_blocked = queue.backlog.is_blocked_by(Obstacle::NoRoute);
        let bindings = self.definitions.queue(key).bindings.iter().take(MAX_KEYS);
        let mut keys: Vec<_> = bindings.map(|binding| binding.key.clone()).collect();
        if keys.is_empty() {
            keys.push(queue.name.as_bytes().into());
        }

        let work = Work::default();
        let targets = self.targets(key, &keys, &work);
        // Otherwise the route depends on each message.
        let is_certain = exchange
            .map(|key| self.definitions.exchange(key))
            .is_none_or(|exchange| {
                exchange.bindings.is_empty()
                    || (to.routing_key.is_some() && exchange.kind() != Kind::Headers)
            });
        let mut faults = Vec::new();
        if is_blocked || (targets.is_empty() && is_certain) {
            faults.push(DeadLetterFault::NoRoute(to.exchange));
        }
        let one = Depth {
            messages: 1,
            bytes: 1,
        };
        full.extend(
            targets
                .iter()
                .filter(|&&target| self.queues.refuses(target, one, self.clients, cx)),
        );
        full.sort_unstable();
        full.dedup();
        let full = full
            .into_iter()
            .filter_map(|target| self.queues.get(target));
        faults.extend(
            full.take(MAX_QUEUES)
                .map(|target| DeadLetterFault::Full(target.name.clone())),
        );
        if let Some(cycle) = self.find_cycle(key, keys, &work) {
            let queues = || cycle.iter().map(|&key| &self.queues[key]);
            let is_retry_loop = queues().any(Queue::has_waits) && !queues().all(Queue::has_waits);
            if !is_retry_loop {
                faults.push(DeadLetterFault::Cycle(
                    queues().map(|one| one.name.clone()).collect(),
                ));
            }
        }
        faults
    }

    /// The queues that get those dead letters of a queue which have these keys and no headers.
    fn targets(&mut self, key: QueueKey, keys: &[Box<[u8]>], work: &Work) -> Vec<QueueKey> {
        let queue = &self.queues[key];
        let Some(to) = &queue.features.dead_letter else {
            return Vec::new();
        };
        let exchange = self
            .definitions
            .find_exchange(queue.vhost, to.exchange.as_bytes());
        let mut targets = Vec::new();
        for own in keys
            .iter()
            .filter(|_| exchange.is_some() || to.exchange.is_empty())
        {
            if work.done() > MAX_WORK as u64 {
                break;
            }
            let message = Message {
                routing_key: to.routing_key.as_deref().map_or(own, str::as_bytes),
                ..Message::default()
            };
            let origin = Origin::Broker { rekeyed: true };
            let route = self.definitions.route(
                queue.vhost,
                exchange,
                &message,
                &Properties::default(),
                origin,
                work,
            );
            targets.extend(route.into_iter().flat_map(|route| route.queues));
        }
        targets
    }

    /// The shortest way from a queue back to it, which starts with that queue.
    fn find_cycle(
        &mut self,
        start: QueueKey,
        keys: Vec<Box<[u8]>>,
        work: &Work,
    ) -> Option<Vec<QueueKey>> {
        let mut paths = vec![(vec![start], keys)];
        for next in 0..MAX_QUEUES {
            let (path, mut keys) = paths.get(next)?.clone();
            let last = *path.last()?;
            let to = self.queues[last].features.dead_letter.as_ref();
            if let Some(key) = to.and_then(|to| to.routing_key.as_ref()) {
                keys = vec![key.as_bytes().into()];
            }
            for target in self.targets(last, &keys, work) {
                if target == start {
                    return Some(path);
                }
                if paths.len() < MAX_QUEUES
                    && !paths.iter().any(|(known, _)| known.last() == Some(&target))
                {
                    paths.push(([&path[..], &[target]].concat(), keys.clone()));
                }
            }
        }
        None
    }
}
