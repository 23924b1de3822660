//! The metrics of the core: its connections, queues and exchanges.

use std::fmt;

use foldhash::HashMap;
use mq_storage::{Budget, LaneId, Position, Store};
use parking_lot::Mutex;
use prometheus_client::encoding::DescriptorEncoder;

use super::clients::ClientMetrics;
use super::shovels;
use super::{encode_counters, encode_family, encode_gauges};
use crate::core::{
    Account, Core, Counted, ExchangeView, Exit, Millis, QueueStats, QueueView, published_at,
};
use crate::definitions::{Component, ParameterKey};
use crate::http::{Caller, Result};
use crate::shovel::Status;

/// When the message at each lane's head was published. A head that has not moved is not read again.
#[derive(Default)]
pub(in crate::http) struct HeadTimestamps(Mutex<HashMap<(LaneId, Position), Millis>>);

impl HeadTimestamps {
    /// For each queue, when its oldest ready message was published. It may read from disk.
    fn oldest(&self, store: &Store, queues: &[QueueView]) -> Vec<Option<Millis>> {
        let mut known = self.0.lock();
        let mut current = HashMap::default();
        let mut published = |&(lane, position): &(LaneId, Position)| {
            let read = || {
                let records = store.peek(lane, position, Budget::records(1)).ok()?;
                Some(published_at(&records.first()?.payload))
            };
            let at = known.get(&(lane, position)).copied().or_else(read)?;
            current.insert((lane, position), at);
            Some(at)
        };
        let oldest = queues
            .iter()
            .map(|queue| queue.stats.heads.iter().filter_map(&mut published).min())
            .collect();
        *known = current;
        oldest
    }
}

/// A metric of each queue: its name, its help, and its value.
type PerQueue = (&'static str, &'static str, fn(&QueueStats) -> u64);

const GAUGES: [PerQueue; 6] = [
    (
        "mq_queue_messages_ready",
        "Messages that wait for a consumer",
        |queue| queue.ready,
    ),
    (
        "mq_queue_messages_unacked",
        "Messages that are delivered and not acknowledged",
        |queue| queue.unacked,
    ),
    (
        "mq_queue_messages_delayed",
        "Messages that wait for their due time or their next attempt",
        |queue| queue.delayed,
    ),
    (
        "mq_queue_remembered_ids",
        "Message ids within the deduplication window",
        |queue| queue.remembered_ids,
    ),
    (
        "mq_queue_message_bytes",
        "The size of the bodies",
        |queue| queue.bytes,
    ),
    ("mq_queue_consumers", "Consumers", |queue| {
        queue.consumers as u64
    }),
];

const COUNTERS: [PerQueue; 7] = [
    (
        "mq_queue_restored",
        "Messages that the queue had at the start",
        |queue| queue.restored,
    ),
    ("mq_queue_published", "Messages that came in", |queue| {
        queue.account.meter().total(Counted::Publish)
    }),
    (
        "mq_queue_delivered",
        "Deliveries, by push or pull",
        |queue| queue.account.meter().total(Counted::Deliver),
    ),
    (
        "mq_queue_redelivered",
        "Deliveries that were marked as redelivered",
        |queue| queue.account.meter().total(Counted::Redeliver),
    ),
    ("mq_queue_acked", "Acknowledgements", |queue| {
        queue.account.meter().total(Counted::Ack)
    }),
    (
        "mq_queue_refused",
        "Publishes that the queue was too full for",
        |queue| queue.account.refused(),
    ),
    (
        "mq_queue_duplicates_dropped",
        "Publishes that were dropped as duplicates",
        |queue| queue.duplicates,
    ),
];

const UNROUTABLE: [(&str, Counted); 2] = [
    ("returned", Counted::ReturnUnroutable),
    ("dropped", Counted::DropUnroutable),
];

pub(super) struct CoreMetrics {
    queues: Vec<QueueView>,
    oldest: Vec<Option<Millis>>,
    exchanges: Vec<ExchangeView>,
    /// Each virtual host's name and account.
    vhosts: Vec<(std::sync::Arc<str>, Account)>,
    clients: ClientMetrics,
    shovels: Vec<(Status, ParameterKey)>,
    now: Millis,
}

fn of_queue(queue: &QueueView) -> [(&str, &str); 2] {
    [
        ("vhost", &queue.definition.vhost),
        ("queue", &queue.definition.name),
    ]
}

fn of_exchange(exchange: &ExchangeView) -> [(&str, &str); 2] {
    [
        ("vhost", &exchange.definition.vhost),
        ("exchange", &exchange.definition.name),
    ]
}

fn of_exit(exit: Exit) -> [(&'static str, &'static str); 2] {
    let (outcome, reason) = exit.labels();
    [("outcome", outcome), ("reason", reason)]
}

impl CoreMetrics {
    /// It blocks.
    pub(super) fn gather(caller: &Caller) -> Result<Self> {
        let queues: Vec<_> = caller.scan(&[], Core::scan_queues)?.collect();
        let (names, accounts) = caller.view(&[], |core, scope| {
            Ok((core.view_vhosts(scope)?, core.accounts(scope)?))
        })?;
        let vhosts = names.into_iter().zip(accounts);
        let store = caller.app.driver.node().store();
        Ok(Self {
            oldest: caller.app.head_timestamps.oldest(store, &queues),
            queues,
            exchanges: caller.scan(&[], Core::scan_exchanges)?.collect(),
            vhosts: vhosts
                .map(|(vhost, (_, account))| (vhost.name, account))
                .collect(),
            clients: ClientMetrics::gather(caller)?,
            shovels: caller
                .parameters(Component::Shovel, None)?
                .map(|one| (caller.app.driver.shovels().status(&one.key), one.key))
                .collect(),
            now: caller.app.driver.view(Core::now),
        })
    }

    pub(super) fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        encode_gauges(out, [("mq_queues", "Queues", self.queues.len() as u64)])?;
        self.clients.encode(out)?;
        shovels::encode(&self.shovels, out)?;
        self.encode_queues(out)?;
        self.encode_exchanges(out)?;
        self.encode_vhosts(out)
    }

    fn encode_queues(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let queues = || {
            self.queues
                .iter()
                .map(|queue| (of_queue(queue), &queue.stats))
        };
        for (name, help, value) in GAUGES {
            encode_family(
                out,
                name,
                help,
                queues().map(|(labels, stats)| (labels, value(stats) as f64)),
            )?;
        }
        let ages = queues().zip(&self.oldest).map(|((labels, _), at)| {
            (
                labels,
                at.map_or(0, |at| self.now.0.saturating_sub(at.0)) as f64 / 1000.0,
            )
        });
        encode_family(
            out,
            "mq_queue_oldest_message_seconds",
            "The age of the oldest ready message",
            ages,
        )?;
        for (name, help, value) in COUNTERS {
            encode_counters(
                out,
                name,
                help,
                queues().map(|(labels, stats)| (labels, value(stats))),
            )?;
        }
        let exits = queues().flat_map(|(labels, stats)| {
            let exits = stats.account.exits().iter();
            exits.map(move |&(exit, count)| ([labels, of_exit(exit)].concat(), count))
        });
        encode_counters(
            out,
            "mq_queue_left",
            "Messages that have left the queue",
            exits,
        )
    }

    fn encode_exchanges(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let exchanges = || self.exchanges.iter().map(|one| (of_exchange(one), one));
        let delayed = exchanges().filter_map(|(labels, one)| Some((labels, one.delayed? as f64)));
        encode_family(
            out,
            "mq_exchange_messages_delayed",
            "Messages that a delayed exchange holds",
            delayed,
        )?;
        let published =
            exchanges().map(|(labels, one)| (labels, one.traffic.meter.total(Counted::Publish)));
        encode_counters(
            out,
            "mq_exchange_published",
            "Messages that have reached the exchange",
            published,
        )?;
        let unroutable = exchanges().flat_map(|([vhost, exchange], one)| {
            UNROUTABLE.map(|(outcome, what)| {
                (
                    [vhost, exchange, ("outcome", outcome)],
                    one.traffic.meter.total(what),
                )
            })
        });
        encode_counters(
            out,
            "mq_exchange_unroutable",
            "Those that went on to no queue",
            unroutable,
        )
    }

    /// These series exist from the start and outlast their queues, so an alert sees the first increase.
    fn encode_vhosts(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let vhosts = || {
            self.vhosts
                .iter()
                .map(|(name, account)| (("vhost", &**name), account))
        };
        let exits = vhosts().flat_map(|(vhost, account)| {
            Exit::of_vhosts().map(move |exit| {
                (
                    [&[vhost][..], &of_exit(exit)].concat(),
                    account.left_by(exit),
                )
            })
        });
        encode_counters(
            out,
            "mq_vhost_left",
            "Messages that have left the queues of the virtual host",
            exits,
        )?;
        let unroutable = vhosts().flat_map(|(vhost, account)| {
            UNROUTABLE
                .map(|(outcome, what)| ([vhost, ("outcome", outcome)], account.meter().total(what)))
        });
        encode_counters(
            out,
            "mq_vhost_unroutable",
            "Publishes that reached no queue",
            unroutable,
        )
    }
}
