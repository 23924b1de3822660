//! The metrics of this node's store.

use std::fmt;
use std::time::Duration;

use mq_storage::{Latencies, Statistics};
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::encode_gauges;
use crate::alarms;

pub(super) fn encode(store: &Statistics, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let gauges = [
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
            "1 while this node's disk has no room for messages",
            alarms::is_disk_full(store.room_bytes).into(),
        ),
        (
            "mq_scrub_damaged_messages",
            "Damaged messages that the last scrub has found",
            store.scrub_damaged_records,
        ),
    ];
    encode_gauges(out, gauges)?;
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
        (
            "mq_healed_messages",
            "Damaged messages that were fetched from another node",
            store.healed_records,
        ),
        ("mq_scrubs", "Complete passes of the scrub", store.scrubs),
        (
            "mq_scrubbed_bytes",
            "Bytes that the scrub has verified",
            store.scrubbed_bytes,
        ),
    ];
    for (name, help, value) in counters {
        out.encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
    }
    histogram(
        out,
        "mq_confirm_seconds",
        "From taking a batch of publishes to having it stored",
        &store.commits,
    )?;
    histogram(out, "mq_sync_seconds", "Syncs of the log", &store.syncs)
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
