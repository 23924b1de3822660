//! The simulated broker's definitions, as they are at first.
//!
//! A *queue pair* is a work queue and the queue for its dead letters. A message has at most one
//! copy in each pair.

use mq_proto::amqp::{Table, Value};

use crate::catalog::{BindingRow, Change, DestinationRow};
use crate::core::Settlement;
use crate::core::definitions::DELAY_QUEUE_PREFIX;
use crate::core::definitions::store_label;
use crate::definitions::{ExchangeDefinition, QueueDefinition, VhostDefinition};
use mq_storage::{Commit, QueueId};

pub(super) const DIRECT: &str = "now";
pub(super) const DELAYED: &str = "later";

/// Both exchanges route this key to every pair but [`QueuePair::Full`]. They route a work queue's
/// name to that queue.
pub(super) const FAN_OUT: &str = "most";

/// The targets of the [churn's](super::churn) dead letters, and a fan-out to both.
pub(super) const SINKS: [&str; 2] = ["sink.one", "sink.two"];
pub(super) const TO_SINKS: &str = "sinks";

pub(super) const MAX_LENGTH: u64 = 6;
const DELIVERY_LIMIT: u32 = 3;
const SHORT_TTL_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QueuePair {
    Plain,
    /// Backs off exponentially, up to a delivery limit.
    Retry,
    /// Deduplicates.
    Once,
    /// Has priorities and a time to live, drops its head, and backs off after failures only.
    Short,
    /// Deduplicates, and refuses what does not fit.
    Full,
}

/// One of a pair's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TestQueue {
    pub pair: QueuePair,
    pub dead: bool,
}

impl TestQueue {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let both = |pair| [false, true].map(|dead| Self { pair, dead });
        QueuePair::ALL.into_iter().flat_map(both)
    }

    pub(super) fn name(self) -> &'static str {
        let names = [
            ["plain", "plain.dead"],
            ["retry", "retry.dead"],
            ["once", "once.dead"],
            ["short", "short.dead"],
            ["full", "full.dead"],
        ];
        names[self.pair as usize][usize::from(self.dead)]
    }

    fn arguments(self, window_ms: u64) -> Table {
        let number = |number: u64| Value::I64(number.cast_signed());
        let window = ("x-deduplication-window", number(window_ms));
        let length = ("x-max-length", number(MAX_LENGTH));
        let own = match self.pair {
            // Dead letters keep their ids, and must not be dropped as duplicates.
            _ if self.dead => return [window].into_iter().collect(),
            QueuePair::Plain => vec![],
            QueuePair::Retry => vec![
                ("x-delayed-retry-type", "all".into()),
                ("x-delayed-retry-min", number(100)),
                ("x-delayed-retry-multiplier", number(20)),
                ("x-delayed-retry-max", number(5000)),
                ("x-delivery-limit", number(DELIVERY_LIMIT.into())),
            ],
            QueuePair::Once => vec![window],
            QueuePair::Short => vec![
                length,
                ("x-max-priority", number(2)),
                ("x-message-ttl", number(SHORT_TTL_MS)),
                ("x-delayed-retry-type", "failed".into()),
                ("x-delayed-retry-min", number(300)),
                ("x-delayed-retry-max", number(700)),
            ],
            QueuePair::Full => vec![window, length, ("x-overflow", "reject-publish".into())],
        };
        let dead_letters = [
            ("x-dead-letter-exchange", "".into()),
            ("x-dead-letter-routing-key", self.pair.dead().name().into()),
        ];
        own.into_iter().chain(dead_letters).collect()
    }
}

impl QueuePair {
    pub(super) const ALL: [Self; 5] = [
        Self::Plain,
        Self::Retry,
        Self::Once,
        Self::Short,
        Self::Full,
    ];
    pub(super) const FANNED: [Self; 4] = [Self::Plain, Self::Retry, Self::Once, Self::Short];

    pub(super) fn work(self) -> TestQueue {
        TestQueue {
            pair: self,
            dead: false,
        }
    }

    pub(super) fn dead(self) -> TestQueue {
        TestQueue {
            pair: self,
            dead: true,
        }
    }

    pub(super) fn deduplicates(self) -> bool {
        matches!(self, Self::Once | Self::Full)
    }

    pub(super) fn counts_attempts(self) -> bool {
        matches!(self, Self::Retry | Self::Short)
    }

    pub(super) fn is_over_limit(self, attempts: u32) -> bool {
        self == Self::Retry && attempts > DELIVERY_LIMIT
    }

    pub(super) fn ttl_ms(self) -> Option<u64> {
        (self == Self::Short).then_some(SHORT_TTL_MS)
    }

    /// The retry delay. The values are spelled out, so that they do not depend on the core's
    /// formula.
    pub(super) fn wait_ms(self, how: Settlement, attempts: u32) -> Option<u64> {
        let waits = match (self, how) {
            (Self::Retry, _) => [100, 2000, 5000],
            (Self::Short, Settlement::Fail) => [300, 600, 700],
            _ => return None,
        };
        Some(waits[attempts.min(3) as usize - 1])
    }
}

/// The commit that creates all definitions.
pub(super) fn first_commit(window_ms: u64) -> Commit {
    let queue_row = |id, name: &str, arguments| {
        Change::AddQueue(id, QueueDefinition::durable("/", name, arguments))
    };
    let exchange = |name, kind, arguments| ExchangeDefinition::durable("/", name, kind, arguments);
    let binding = |source: &str, id, key: &str| BindingRow {
        vhost: "/".into(),
        source: source.into(),
        destination: DestinationRow::Queue(id),
        key: key.as_bytes().into(),
        arguments: Box::default(),
    };
    let delay_queue = format!("{DELAY_QUEUE_PREFIX}{DELAYED}");
    let mut queues = vec![queue_row(1, &delay_queue, Table::new())];
    let mut bindings = Vec::new();
    for (id, queue) in (2..).zip(TestQueue::all()) {
        queues.push(queue_row(id, queue.name(), queue.arguments(window_ms)));
        let fanned = QueuePair::FANNED.contains(&queue.pair).then_some(FAN_OUT);
        for key in fanned
            .into_iter()
            .chain([queue.name()])
            .filter(|_| !queue.dead)
        {
            bindings.extend([DIRECT, DELAYED].map(|source| binding(source, id, key)));
        }
    }
    for name in SINKS {
        let id = queues.len() as u64 + 1;
        queues.push(queue_row(id, name, Table::new()));
        bindings.push(binding(TO_SINKS, id, ""));
    }
    let delayed_type = [("x-delayed-type", Value::from("direct"))];
    let exchanges = [
        exchange(DIRECT, "direct", Table::new()),
        exchange(TO_SINKS, "fanout", Table::new()),
        exchange(DELAYED, "x-delayed-message", Table::from_iter(delayed_type)),
    ];
    let mut changes = vec![Change::PutVhost(VhostDefinition {
        name: "/".into(),
        default_queue_type: None,
    })];
    changes.extend(exchanges.map(Change::AddExchange));
    changes.extend(queues);
    changes.extend(bindings.into_iter().map(Change::AddBinding));
    let mut commit = Commit::new();
    for change in changes {
        if let Change::AddQueue(id, queue) = &change {
            commit.create_queue(QueueId::durable(*id), &store_label("/", &queue.name));
        }
        commit.attach(&change.to_record().encode());
    }
    commit
}
