//! The metrics of the core: its connections, queues and exchanges.

use std::fmt;

use foldhash::HashMap;
use mq_storage::{Budget, LaneId, Position, Store};
use parking_lot::Mutex;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::encode_gauges;
use crate::core::{Core, Counted, ExchangeView, Millis, QueueView, published_at};
use crate::http::{Caller, Result, overview};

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

pub(super) struct CoreMetrics {
    queues: Vec<QueueView>,
    oldest: Vec<Option<Millis>>,
    exchanges: Vec<ExchangeView>,
    now: Millis,
    connections: usize,
    channels: usize,
}

impl CoreMetrics {
    /// It blocks.
    pub(super) fn gather(caller: &Caller) -> Result<Self> {
        let queues: Vec<_> = caller.scan(&[], Core::scan_queues)?.collect();
        let exchanges = caller.scan(&[], Core::scan_exchanges)?;
        let exchanges = exchanges.filter(|one| one.delayed.is_some()).collect();
        let (connections, channels) = overview::count_connections(caller)?;
        let now = caller.app.driver.view(Core::now);
        let store = caller.app.driver.node().store();
        let oldest = caller.app.head_timestamps.oldest(store, &queues);
        Ok(Self {
            queues,
            oldest,
            exchanges,
            now,
            connections,
            channels,
        })
    }

    pub(super) fn encode(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let gauges = [
            (
                "mq_connections",
                "Open connections",
                self.connections as u64,
            ),
            ("mq_channels", "Open channels", self.channels as u64),
            ("mq_queues", "Queues", self.queues.len() as u64),
        ];
        encode_gauges(out, gauges)?;
        self.encode_queues(out)?;
        self.encode_exchanges(out)
    }

    fn encode_queues(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut gauge = |name, help, value: &dyn Fn(usize, &QueueView) -> f64| {
            self.per_queue(out, name, help, MetricType::Gauge, value)
        };
        gauge(
            "mq_queue_messages_ready",
            "Messages that wait for a consumer",
            &|_, queue| queue.stats.ready as f64,
        )?;
        gauge(
            "mq_queue_messages_unacked",
            "Messages that are delivered and not acknowledged",
            &|_, queue| queue.stats.unacked as f64,
        )?;
        gauge(
            "mq_queue_messages_delayed",
            "Messages that wait for their due time or their next attempt",
            &|_, queue| queue.stats.delayed as f64,
        )?;
        gauge(
            "mq_queue_remembered_ids",
            "Message ids within the deduplication window",
            &|_, queue| queue.stats.remembered_ids as f64,
        )?;
        gauge(
            "mq_queue_message_bytes",
            "The size of the bodies",
            &|_, queue| queue.stats.bytes as f64,
        )?;
        gauge("mq_queue_consumers", "Consumers", &|_, queue| {
            queue.stats.consumers as f64
        })?;
        let age = |index: usize, _: &QueueView| {
            self.oldest[index].map_or(0, |at| self.now.0.saturating_sub(at.0)) as f64 / 1000.0
        };
        gauge(
            "mq_queue_oldest_message_seconds",
            "The age of the oldest ready message",
            &age,
        )?;
        self.per_queue(
            out,
            "mq_queue_duplicates_dropped",
            "Publishes that were dropped as duplicates",
            MetricType::Counter,
            &|_, queue| queue.stats.duplicates as f64,
        )?;
        let counted = [
            (
                "mq_queue_published",
                "Messages that came in",
                Counted::Publish,
            ),
            (
                "mq_queue_delivered",
                "Deliveries, by push or pull",
                Counted::Deliver,
            ),
            (
                "mq_queue_redelivered",
                "Deliveries that were marked as redelivered",
                Counted::Redeliver,
            ),
            ("mq_queue_acked", "Acknowledgements", Counted::Ack),
        ];
        counted.into_iter().try_for_each(|(name, help, what)| {
            self.per_queue(out, name, help, MetricType::Counter, &|_, queue| {
                queue.stats.meter.read(what, self.now).0 as f64
            })
        })
    }

    fn encode_exchanges(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut family = out.encode_descriptor(
            "mq_exchange_messages_delayed",
            "Messages that a delayed exchange holds",
            None,
            MetricType::Gauge,
        )?;
        for exchange in &self.exchanges {
            if let Some(delayed) = exchange.delayed {
                let labels = [
                    ("vhost", &*exchange.definition.vhost),
                    ("exchange", &*exchange.definition.name),
                ];
                family
                    .encode_family(&labels)?
                    .encode_gauge(&(delayed as f64))?;
            }
        }
        Ok(())
    }

    fn per_queue(
        &self,
        out: &mut DescriptorEncoder<'_>,
        name: &str,
        help: &str,
        kind: MetricType,
        value: &dyn Fn(usize, &QueueView) -> f64,
    ) -> fmt::Result {
        let mut family = out.encode_descriptor(name, help, None, kind)?;
        for (index, queue) in self.queues.iter().enumerate() {
            let labels = [
                ("vhost", &*queue.definition.vhost),
                ("queue", &*queue.definition.name),
            ];
            let value = value(index, queue);
            let mut series = family.encode_family(&labels)?;
            match kind {
                MetricType::Counter => {
                    series.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None)?
                }
                _ => series.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}
