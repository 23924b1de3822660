//! The broker as a whole: who is asking, the totals, and the state of the store.

use axum::Json;
use axum::routing::get;
use mq_storage::Fsync;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Caller, Result, Routes, health, report};
use crate::core::{Core, Counted, Meter, Millis, QueueView, Role};
use crate::definitions::UserDefinition;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/whoami", get(whoami))
        .route("/storage", get(storage))
}

/// Totals, and rates per second.
#[derive(Default, Serialize)]
pub(super) struct MessageStats {
    publish: u64,
    publish_details: Rate,
    deliver_get: u64,
    deliver_get_details: Rate,
    redeliver: u64,
    redeliver_details: Rate,
    ack: u64,
    ack_details: Rate,
}

#[derive(Default, Serialize)]
struct Rate {
    rate: f64,
}

impl MessageStats {
    pub(super) fn of(meters: &[Meter], now: Millis) -> Self {
        let read = |what| {
            let (total, rate) = meters
                .iter()
                .map(|meter| meter.read(what, now))
                .fold((0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            let rate = (rate * 10.0).round() / 10.0;
            (total, Rate { rate })
        };
        let mut stats = Self::default();
        (stats.publish, stats.publish_details) = read(Counted::Publish);
        (stats.deliver_get, stats.deliver_get_details) = read(Counted::Deliver);
        (stats.redeliver, stats.redeliver_details) = read(Counted::Redeliver);
        (stats.ack, stats.ack_details) = read(Counted::Ack);
        stats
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
    pub(super) fn of(queue: &QueueView) -> Self {
        let mut depth = Self::default();
        depth.add(queue);
        depth
    }

    pub(super) fn add(&mut self, queue: &QueueView) {
        self.messages += queue.stats.ready + queue.stats.unacked + queue.stats.delayed;
        self.messages_ready += queue.stats.ready;
        self.messages_unacknowledged += queue.stats.unacked;
        self.messages_delayed += queue.stats.delayed;
        self.messages_dlx += queue.stats.dead_letters;
    }
}

/// How many connections a caller sees, and how many channels they have.
pub(super) fn count_connections(caller: &Caller) -> Result<(usize, usize)> {
    let all = caller.scan(&[], Core::scan_connections)?;
    Ok(all.fold((0, 0), |(connections, channels), one| {
        (connections + 1, channels + one.channels)
    }))
}

async fn overview(caller: Caller) -> Result<Json<Value>> {
    report::search(move || totals(&caller)).await
}

fn totals(caller: &Caller) -> Result<Json<Value>> {
    let (meters, now) = caller.view(&[], |core, scope| Ok((core.meters(scope)?, core.now())))?;
    let (connections, channels) = count_connections(caller)?;
    let mut depth = Depth::default();
    let mut queues = 0;
    let mut consumers = 0;
    for queue in caller.scan(&[], Core::scan_queues)? {
        depth.add(&queue);
        queues += 1;
        consumers += queue.stats.consumers;
    }
    // Each virtual host has a meter, and a default exchange.
    let mut exchanges = meters.len();
    let mut delayed = 0;
    for exchange in caller.scan(&[], Core::scan_exchanges)? {
        exchanges += 1;
        delayed += exchange.delayed.unwrap_or(0);
    }
    let listeners = caller.app.listeners.iter().map(|(protocol, address)| json!({ "protocol": protocol, "ip_address": address.ip(), "port": address.port() }));
    Ok(Json(json!({
        "product_name": "mq",
        "product_version": env!("CARGO_PKG_VERSION"),
        "uptime": caller.app.driver.node().uptime().as_millis() as u64,
        "object_totals": {
            "connections": connections,
            "channels": channels,
            "exchanges": exchanges,
            "queues": queues,
            "consumers": consumers,
        },
        "queue_totals": depth,
        "exchange_totals": { "messages_delayed": delayed },
        "message_stats": MessageStats::of(&meters, now),
        "listeners": listeners.collect::<Value>(),
    })))
}

async fn whoami(caller: Caller) -> Json<Value> {
    identify(caller.user)
}

pub(super) fn identify(user: UserDefinition) -> Json<Value> {
    Json(json!({ "name": user.name, "tags": user.tags }))
}

async fn storage(caller: Caller) -> Result<Json<Value>> {
    caller.require(Role::Monitoring)?;
    let store = caller.app.driver.node().store().statistics()?;
    let fsync = match caller.app.fsync {
        Fsync::Always => "always".to_owned(),
        Fsync::Interval(interval) => humantime::format_duration(interval).to_string(),
        Fsync::Never => "never".to_owned(),
    };
    Ok(Json(json!({
        "fsync": fsync,
        "disk_free_bytes": store.disk_free_bytes,
        "disk_full": health::is_disk_full(&store),
        "memory_bytes": store.memory_bytes,
        "log_bytes": store.log_bytes,
        "log_written_bytes": store.log_written_bytes,
        "queue_file_bytes": store.queue_file_bytes,
        "queue_files": store.queue_files,
        "syncs": store.syncs.count(),
        "sync_seconds": store.syncs.total().as_secs_f64(),
        "checkpoints": store.checkpoints,
        "rewrites": store.rewrites,
        "damaged_records": store.damaged_records,
        "healed_records": store.healed_records,
        "scrubs": store.scrubs,
        "scrubbed_bytes": store.scrubbed_bytes,
        "scrub_damaged_records": store.scrub_damaged_records,
    })))
}
