//! Prometheus metrics, gathered when they are asked for.

use std::fmt;
use std::time::Duration;

use axum::routing::get;
use foldhash::HashMap;
use mq_storage::{Budget, LaneId, Latencies, Position, Statistics, Store};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{ApiError, Caller, Result, Routes, health, overview, report};
use crate::core::{Core, Counted, ExchangeView, Millis, QueueView, Role, published_at};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Routes {
    Routes::new().route("/metrics", get(scrape))
}

async fn scrape(caller: Caller) -> Result {
    caller.require(Role::Monitoring)?;
    let make = move || {
        let queues: Vec<_> = caller.scan(&[], Core::scan_queues)?.collect();
        let exchanges = caller.scan(&[], Core::scan_exchanges)?;
        let exchanges = exchanges.filter(|one| one.delayed.is_some()).collect();
        let (connections, channels) = overview::count_connections(&caller)?;
        let now = caller.app.driver.view(Core::now);
        let store = caller.app.driver.node().store();
        let oldest = caller.app.head_timestamps.oldest(store, &queues);
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Metrics {
            queues,
            oldest,
            exchanges,
            now,
            store: store.statistics()?,
            connections,
            channels,
        }));
        let mut out = String::new();
        text::encode(&mut out, &registry)
            .map(|()| out.into_bytes())
            .map_err(ApiError::internal)
    };
    report::answer(&report::LISTS, CONTENT_TYPE, make).await
}

/// When the message at each lane's head was published. A head that has not moved is not read again.
#[derive(Default)]
pub(super) struct HeadTimestamps(Mutex<HashMap<(LaneId, Position), Millis>>);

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

struct Metrics {
    queues: Vec<QueueView>,
    oldest: Vec<Option<Millis>>,
    exchanges: Vec<ExchangeView>,
    now: Millis,
    store: Statistics,
    connections: usize,
    channels: usize,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let store = &self.store;
        let gauges = [
            (
                "mq_connections",
                "Open connections",
                self.connections as u64,
            ),
            ("mq_channels", "Open channels", self.channels as u64),
            ("mq_queues", "Queues", self.queues.len() as u64),
            (
                "mq_store_memory_bytes",
                "Messages held in memory",
                store.memory_bytes,
            ),
            (
                "mq_wal_bytes",
                "The size of the log's files",
                store.log_bytes,
            ),
            ("mq_queue_files", "Queue files", store.queue_files),
            (
                "mq_queue_file_bytes",
                "The size of the queue files",
                store.queue_file_bytes,
            ),
            (
                "mq_disk_free_bytes",
                "Free space on the data directory's disk",
                store.disk_free_bytes,
            ),
            (
                "mq_disk_full",
                "1 while a full disk blocks publishers",
                health::is_disk_full(store).into(),
            ),
        ];
        for (name, help, value) in gauges {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as f64))?;
        }
        let counters = [
            (
                "mq_wal_written_bytes",
                "Bytes written to the log",
                store.log_written_bytes,
            ),
            ("mq_checkpoints", "Checkpoints", store.checkpoints),
            (
                "mq_gc_rewrites",
                "Queue files written by garbage collection",
                store.rewrites,
            ),
            (
                "mq_damaged_messages",
                "Messages lost to damage",
                store.damaged_records,
            ),
        ];
        for (name, help, value) in counters {
            out.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        histogram(
            &mut out,
            "mq_confirm_seconds",
            "From taking a batch of publishes to having it stored",
            &store.commits,
        )?;
        histogram(
            &mut out,
            "mq_sync_seconds",
            "Syncs of the log",
            &store.syncs,
        )?;
        self.encode_queues(&mut out)?;
        self.encode_exchanges(&mut out)
    }
}

impl Metrics {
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

fn histogram(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    latencies: &Latencies,
) -> fmt::Result {
    let seconds = |bound: Option<Duration>| bound.map_or(f64::INFINITY, |at| at.as_secs_f64());
    let buckets = latencies
        .buckets()
        .map(|(bound, count)| (seconds(bound), count));
    let buckets: Vec<_> = buckets.collect();
    let mut metric = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
    metric.encode_histogram::<NoLabelSet>(
        latencies.total().as_secs_f64(),
        latencies.count(),
        &buckets,
        None,
    )
}
