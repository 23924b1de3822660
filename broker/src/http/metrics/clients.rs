//! The metrics of connections and consumers. Those of one user and client name are added up, since a
//! series for each port would be new with each connection.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::DescriptorEncoder;

use super::{encode_family, encode_gauges};
use crate::core::{Core, Counted};
use crate::http::{Caller, Result};

/// The rates of connections, with their names and help.
const RATES: [(&str, &str, Counted); 3] = [
    (
        "mq_client_publish_rate",
        "Publishes a second",
        Counted::Publish,
    ),
    (
        "mq_client_deliver_rate",
        "Deliveries a second",
        Counted::Deliver,
    ),
    (
        "mq_client_ack_rate",
        "Acknowledgements a second",
        Counted::Ack,
    ),
];

type Name = Arc<str>;

#[derive(Default)]
pub(super) struct ClientMetrics {
    connections: u64,
    channels: u64,
    /// By user and client name: the connections, and their [`RATES`].
    clients: BTreeMap<[Name; 2], (u64, [f64; 3])>,
    /// By virtual host, queue, user and client name: the unacknowledged deliveries, and the age of the
    /// oldest in milliseconds.
    consumers: BTreeMap<[Name; 4], (u64, u64)>,
}

fn labels<'a, const N: usize>(
    names: [&'a str; N],
    values: &'a [Name; N],
) -> [(&'a str, &'a str); N] {
    std::array::from_fn(|index| (names[index], &*values[index]))
}

impl ClientMetrics {
    /// It blocks.
    pub(super) fn gather(caller: &Caller) -> Result<Self> {
        let mut all = Self::default();
        for view in caller.scan(&[], Core::scan_connections)? {
            all.connections += 1;
            all.channels += view.channels as u64;
            let key = [view.client.user.clone(), view.client.name().into()];
            let (connections, rates) = all.clients.entry(key).or_default();
            *connections += 1;
            for (rate, (.., what)) in rates.iter_mut().zip(RATES) {
                *rate += view.meter.rate(what, view.now);
            }
        }
        for view in caller.scan(&[], Core::scan_consumers)? {
            let client = &view.channel.client;
            let key = [
                view.channel.vhost.clone(),
                view.queue,
                client.user.clone(),
                client.name().into(),
            ];
            let (unacked, oldest_ms) = all.consumers.entry(key).or_default();
            *unacked += view.unacked;
            *oldest_ms = view.oldest_ms.unwrap_or(0).max(*oldest_ms);
        }
        Ok(all)
    }

    pub(super) fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        encode_gauges(
            out,
            [
                ("mq_connections", "Open connections", self.connections),
                ("mq_channels", "Open channels", self.channels),
            ],
        )?;
        let clients = || {
            self.clients
                .iter()
                .map(|(key, all)| (labels(["user", "client"], key), all))
        };
        let counts = clients().map(|(labels, (count, _))| (labels, *count as f64));
        encode_family(out, "mq_client_connections", "Open connections", counts)?;
        for (index, (name, help, _)) in RATES.into_iter().enumerate() {
            encode_family(
                out,
                name,
                help,
                clients().map(|(labels, (_, rates))| (labels, rates[index])),
            )?;
        }
        let consumers = || {
            self.consumers
                .iter()
                .map(|(key, all)| (labels(["vhost", "queue", "user", "client"], key), *all))
        };
        let unacked = consumers().map(|(labels, (count, _))| (labels, count as f64));
        encode_family(
            out,
            "mq_consumer_messages_unacked",
            "Deliveries that consumers hold",
            unacked,
        )?;
        let ages = consumers().map(|(labels, (_, ms))| (labels, ms as f64 / 1000.0));
        encode_family(
            out,
            "mq_consumer_oldest_unacked_seconds",
            "For how long the oldest of those has been held",
            ages,
        )
    }
}
