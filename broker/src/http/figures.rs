//! The figures that queues, virtual hosts and the overview share: depth, counts, rates and accounts.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::core::{Account, Counted, Meter, Millis, QueueStats};

/// A count's name, the name of its details, and what it counts.
type Field = (&'static str, &'static str, Counted);

const PUBLISH: Field = ("publish", "publish_details", Counted::Publish);
const DELIVER: Field = ("deliver_get", "deliver_get_details", Counted::Deliver);
/// Pushes and pulls are not counted apart. Telegraf and the OpenTelemetry collector read this name.
const DELIVER_ALIAS: Field = ("deliver", "deliver_details", Counted::Deliver);
const REDELIVER: Field = ("redeliver", "redeliver_details", Counted::Redeliver);
const ACK: Field = ("ack", "ack_details", Counted::Ack);
const RETURN: Field = (
    "return_unroutable",
    "return_unroutable_details",
    Counted::ReturnUnroutable,
);
const DROP: Field = (
    "drop_unroutable",
    "drop_unroutable_details",
    Counted::DropUnroutable,
);

pub(super) const OF_QUEUE: &[Field] = &[
    PUBLISH,
    DELIVER,
    DELIVER_ALIAS,
    REDELIVER,
    ACK,
    ("leave", "leave_details", Counted::Leave),
];
pub(super) const OF_CONSUMER: &[Field] = &[DELIVER, REDELIVER, ACK];
pub(super) const OF_EXCHANGE: &[Field] = &[
    ("publish_in", "publish_in_details", Counted::Publish),
    RETURN,
    DROP,
];
/// For a channel, a connection, a virtual host, or the whole broker.
pub(super) const OF_CLIENTS: &[Field] = &[
    PUBLISH,
    DELIVER,
    DELIVER_ALIAS,
    REDELIVER,
    ACK,
    RETURN,
    DROP,
];

/// Totals, and rates per second.
#[derive(Clone, Copy)]
pub(super) struct MessageStats(pub &'static [Field], pub Meter, pub Millis);

pub(super) fn rounded(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}

impl MessageStats {
    /// A total, or a rate such as `ack_details.rate`.
    pub(super) fn field(&self, wanted: &str) -> Option<Value> {
        let Self(fields, meter, now) = self;
        fields.iter().find_map(
            |&(name, details, what)| match wanted.strip_suffix(".rate") {
                Some(wanted) => (wanted == details).then(|| rounded(meter.rate(what, *now)).into()),
                None => (wanted == name).then(|| meter.total(what).into()),
            },
        )
    }
}

impl Serialize for MessageStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Details {
            rate: f64,
        }

        let Self(fields, meter, now) = *self;
        let mut map = serializer.serialize_map(None)?;
        for &(name, details, what) in fields {
            map.serialize_entry(name, &meter.total(what))?;
            map.serialize_entry(
                details,
                &Details {
                    rate: rounded(meter.rate(what, now)),
                },
            )?;
        }
        map.end()
    }
}

#[derive(Default, Serialize)]
pub(super) struct Depth {
    messages: u64,
    messages_ready: u64,
    messages_unacknowledged: u64,
    messages_delayed: u64,
    messages_dlx: u64,
}

impl Depth {
    pub(super) fn of(queue: &QueueStats) -> Self {
        let mut depth = Self::default();
        depth.add(queue);
        depth
    }

    pub(super) fn field(&self, name: &str) -> Option<Value> {
        Some(Value::from(match name {
            "messages" => self.messages,
            "messages_ready" => self.messages_ready,
            "messages_unacknowledged" => self.messages_unacknowledged,
            "messages_delayed" => self.messages_delayed,
            _ => return None,
        }))
    }

    pub(super) fn add(&mut self, queue: &QueueStats) {
        // Autoscalers read this, and must not keep workers up for a job that is due tomorrow.
        self.messages += queue.ready + queue.unacked;
        self.messages_ready += queue.ready;
        self.messages_unacknowledged += queue.unacked;
        self.messages_delayed += queue.delayed;
        self.messages_dlx += queue.dead_letters;
    }
}

/// The messages that have left queues, by what became of them and why, and those that were refused.
#[derive(Default, Serialize)]
pub(super) struct Outflow {
    left: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    refused: u64,
}

impl Outflow {
    pub(super) fn of<'a>(accounts: impl IntoIterator<Item = &'a Account>) -> Self {
        let mut sum = Self::default();
        for account in accounts {
            sum.refused += account.refused();
            for &(exit, count) in account.exits() {
                let (outcome, reason) = exit.labels();
                *sum.left
                    .entry(outcome)
                    .or_default()
                    .entry(reason)
                    .or_default() += count;
            }
        }
        sum
    }
}

/// `restored` and `received` add up to `held` and all that has `left`.
#[derive(Serialize)]
pub(super) struct Balance {
    restored: u64,
    received: u64,
    held: u64,
    #[serde(flatten)]
    outflow: Outflow,
    duplicates: u64,
}

impl Balance {
    pub(super) fn of(queue: &QueueStats) -> Self {
        Self {
            restored: queue.restored,
            received: queue.account.meter().total(Counted::Publish),
            held: queue.held(),
            outflow: Outflow::of([&queue.account]),
            duplicates: queue.duplicates,
        }
    }
}
