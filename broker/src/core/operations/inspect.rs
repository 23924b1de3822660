//! What an operator asks during an incident: why a queue is stuck, where a key goes, what passes an
//! exchange, and how the figures have moved.

use std::sync::Arc;

use mq_proto::amqp::Properties;

use super::view::{Scan, scan_each};
use super::{Core, Scope};
use crate::core::api::{BrokerError, ExchangeId, Message, QueueKey, Result, VhostKey};
use crate::core::definitions::{Hop, Origin, Right};
use crate::core::queues::{DeadLetterFault, Depth, Published};
use crate::core::routing::MAX_WORK;
use crate::core::sessions::Holding;
use crate::core::step::{Meter, Tapped};
use crate::definitions::Principal;

pub(crate) struct Diagnosis {
    pub publishers: Vec<Published>,
    pub dead_letter_faults: Vec<DeadLetterFault>,
    /// It would refuse a further message.
    pub is_full: bool,
    /// How many pulls wait for a message.
    pub pulls: usize,
}

pub(crate) struct Explanation {
    /// Each queue that the message would reach, and whether it is too full to take it.
    pub queues: Vec<(Arc<str>, bool)>,
    /// A delayed exchange would hold it.
    pub is_delayed: bool,
    pub hops: Vec<Hop>,
}

/// What a user may do with a name.
#[derive(serde::Serialize)]
pub(crate) struct Rights {
    configure: bool,
    write: bool,
    pub read: bool,
}

/// What has a history.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Queue(QueueKey),
    Vhost(VhostKey),
}

/// The few figures of which a history is kept.
pub(crate) struct Sample {
    pub subject: Subject,
    pub vhost: VhostKey,
    /// The ready, unacknowledged and delayed messages of a queue. A virtual host has none of its own.
    pub depth: [u64; 3],
    pub meter: Meter,
}

fn only<T>(mut found: Vec<T>) -> Result<T> {
    found
        .pop()
        .ok_or_else(|| BrokerError::not_found("such object"))
}

impl Core {
    /// For a scope that names one queue.
    pub(crate) fn diagnose(&mut self, scope: Scope<'_>) -> Result<Diagnosis> {
        let key = only(self.visible_queues(scope)?)?;
        let mut forwarder = self
            .queues
            .forwarder(&mut self.definitions, &mut self.sessions);
        let one = Depth {
            messages: 1,
            bytes: 1,
        };
        Ok(Diagnosis {
            dead_letter_faults: forwarder.diagnose(key, &self.cx),
            publishers: self.queues[key].publishers().to_vec(),
            is_full: self.queues.refuses(key, one, &self.sessions, &self.cx),
            pulls: self.sessions.pull_deadlines(key).count(),
        })
    }

    /// For a scope that names one queue. A channel may come several times in a row.
    pub(crate) fn scan_holdings(&self, scope: Scope<'_>) -> Result<Scan<Holding>> {
        let queue = only(self.visible_queues(scope)?)?;
        let mut channels = self.sessions.holding_channels();
        let mut from = 0;
        Ok(Box::new(move |core, out| {
            let Some(&channel) = channels.last() else {
                return false;
            };
            let (holding, next) = core.sessions.view_holding(channel, queue, from, &core.cx);
            out.extend(holding);
            from = next.unwrap_or(0);
            channels.pop_if(|_| next.is_none());
            true
        }))
    }

    /// Where the exchange in scope would send a message. Nothing is sent or counted.
    pub(crate) fn explain(
        &mut self,
        scope: Scope<'_>,
        message: &Message<'_>,
    ) -> Result<Explanation> {
        let vhost = only(self.visible(scope)?)?;
        let exchange = match only(self.visible_exchange_ids(scope)?)? {
            ExchangeId::Default(_) => None,
            ExchangeId::Named(key) => Some(key),
        };
        let properties = Properties::decode(message.properties)?;
        let route = self.definitions.route(
            vhost,
            exchange,
            message,
            &properties,
            Origin::Client,
            &self.cx.work,
        )?;
        let is_listed = |key: &&QueueKey| self.queues[**key].delays_for().is_none();
        let describe = |&key: &QueueKey| {
            let is_full = self
                .queues
                .refuses(key, Depth::of(message), &self.sessions, &self.cx);
            (self.queues[key].name().clone(), is_full)
        };
        let queues: Vec<_> = route
            .queues
            .iter()
            .filter(is_listed)
            .map(describe)
            .collect();
        Ok(Explanation {
            is_delayed: queues.len() < route.queues.len(),
            queues,
            hops: self.definitions.explain(&route, message, &properties),
        })
    }

    /// Polls a tap on the exchange in scope, or opens one. Returns the tap's id too.
    pub(crate) fn tail(&mut self, scope: Scope<'_>, tap: Option<u64>) -> Result<(u64, Tapped)> {
        let Scope { user, vhost, name } = scope;
        let access = self
            .definitions
            .operator_access(user, vhost.unwrap_or_default())?;
        let work = &self.cx.work;
        access.require_on_exchange(Right::Read, name.unwrap_or_default(), work)?;
        let exchange = only(self.visible_exchange_ids(scope)?)?;
        let Some(id) = tap else {
            return Ok((
                self.cx.taps.open(user.name, exchange, self.cx.uptime)?,
                Tapped::default(),
            ));
        };
        let mut tapped = self.cx.taps.poll(id, user.name, exchange, self.cx.uptime)?;
        let may_read = |key: &[u8]| match exchange {
            // Nobody can bind to this exchange, so it shows only what the user could consume.
            ExchangeId::Default(_) => {
                let name = String::from_utf8_lossy(key);
                self.definitions.require_queue(&access, &name).is_ok()
                    && access.require_on_queue(Right::Read, &name, work).is_ok()
            }
            ExchangeId::Named(exchange) => access
                .require_on_topic(&self.definitions, Right::Read, (exchange, key), work)
                .is_ok(),
        };
        let (copied, mut is_cut) = (tapped.copies.len(), false);
        tapped.copies.retain(|copy| {
            is_cut |= work.done() > MAX_WORK as u64;
            !is_cut && may_read(Message::from_envelope(&copy.envelope).routing_key)
        });
        if is_cut {
            tapped.missed += (copied - tapped.copies.len()) as u64;
        }
        Ok((id, tapped))
    }

    /// The empty name is that of the default exchange.
    pub(crate) fn rights(&self, user: Principal<'_>, vhost: &str, name: &str) -> Rights {
        let access = self.definitions.operator_access(user, vhost).ok();
        let has = |right| {
            access.iter().any(|access| {
                access
                    .require_on_exchange(right, name, &self.cx.work)
                    .is_ok()
            })
        };
        Rights {
            configure: has(Right::Configure),
            write: has(Right::Write),
            read: has(Right::Read),
        }
    }

    /// Each virtual host in scope, whether the user may enter it, and whether to declare anything there.
    pub(crate) fn entrances(&self, scope: Scope<'_>) -> Result<Vec<(Arc<str>, bool, bool)>> {
        let describe = |key| {
            let vhost = self.definitions.vhost(key);
            (
                vhost.name.clone(),
                vhost.authority_of(scope.user).is_some(),
                vhost.is_configurable_by(scope.user),
            )
        };
        Ok(self.visible(scope)?.into_iter().map(describe).collect())
    }

    /// Of all queues and virtual hosts. Each virtual host follows its queues.
    pub(crate) fn scan_samples(&self) -> Scan<Sample> {
        let vhosts = self.definitions.vhost_keys();
        let subjects = vhosts.flat_map(|vhost| {
            let queues = self.definitions.vhost(vhost).queues.values();
            let queues = queues.map(|&key| Subject::Queue(key));
            queues
                .chain([Subject::Vhost(vhost)])
                .map(move |subject| (vhost, subject))
        });
        scan_each(subjects.collect(), |core, (vhost, subject)| {
            let (depth, meter) = match subject {
                Subject::Queue(key) => core.queues.get(key)?.sample(),
                Subject::Vhost(key) => ([0; 3], core.queues.account_of(key).meter()),
            };
            Some(Sample {
                subject,
                vhost,
                depth,
                meter,
            })
        })
    }

    /// What has been opened and closed since the core started, under RabbitMQ's names.
    pub(crate) fn churn(&self) -> [(&'static str, u64); 7] {
        let ([connections, channels], queues) =
            (self.sessions.churn(), self.definitions.queue_churn());
        [
            ("connection_created", connections[0]),
            ("connection_closed", connections[1]),
            ("channel_created", channels[0]),
            ("channel_closed", channels[1]),
            ("queue_declared", queues.declared),
            ("queue_created", queues.created),
            ("queue_deleted", queues.deleted),
        ]
    }

    /// How many connections wait for disk space, and how many for memory.
    pub(crate) fn blocked_connections(&self) -> (usize, usize) {
        self.sessions.blocked()
    }
}
