//! The broker as a whole: who is asking, the totals, and the state of the store.

use axum::Json;
use axum::routing::get;
use mq_storage::Fsync;
use serde_json::{Value, json};

use super::figures::{Depth, MessageStats, OF_CLIENTS, Outflow, rounded};
use super::samples::Window;
use super::{Caller, Query, Result, Routes, report};
use crate::alarms;
use crate::core::{Core, Counted, Meter, Role, Subject};
use crate::definitions::UserDefinition;

/// The release of RabbitMQ whose protocol and API the broker speaks. Tools choose their requests by it.
pub(super) const DIALECT: &str = "4.2.0";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/whoami", get(whoami))
        .route("/access", get(access))
        .route("/storage", get(storage))
}

/// How many connections a caller sees, and how many channels they have.
fn count_connections(caller: &Caller) -> Result<(usize, usize)> {
    let all = caller.scan(&[], Core::scan_connections)?;
    Ok(all.fold((0, 0), |(connections, channels), one| {
        (connections + 1, channels + one.channels)
    }))
}

async fn overview(caller: Caller, Query(window): Query<Window>) -> Result<Json<Value>> {
    report::search(move || totals(&caller, window)).await
}

fn totals(caller: &Caller, window: Window) -> Result<Json<Value>> {
    let (accounts, now) =
        caller.view(&[], |core, scope| Ok((core.accounts(scope)?, core.now())))?;
    let meter = Meter::sum(accounts.iter().map(|(_, account)| account.meter()), now);
    let (connections, channels) = count_connections(caller)?;
    let mut depth = Depth::default();
    let mut queues = 0;
    let mut consumers = 0;
    let mut growth = 0.0;
    for queue in caller.scan(&[], Core::scan_queues)? {
        depth.add(&queue.stats);
        let meter = queue.stats.account.meter();
        growth += meter.rate(Counted::Publish, now) - meter.rate(Counted::Leave, now);
        queues += 1;
        consumers += queue.stats.consumers;
    }
    let mut exchanges = 0;
    let mut delayed = 0;
    for exchange in caller.scan(&[], Core::scan_exchanges)? {
        exchanges += 1;
        delayed += exchange.delayed.unwrap_or(0);
    }
    let node = caller.node();
    let listeners = caller.app.front.endpoints.iter().map(|(protocol, address)| json!({ "node": node, "protocol": protocol, "ip_address": address.ip(), "port": address.port() }));
    let driver = &caller.app.driver;
    let cluster = caller.app.cluster.as_ref().map(|cluster| cluster.report());
    let mut answer = json!({
        "rabbitmq_version": DIALECT,
        "management_version": DIALECT,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": caller.cluster_name(),
        "node": node,
        "disable_stats": false,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "churn_rates": Value::from_iter(driver.view(Core::churn)),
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
        "message_stats": MessageStats(OF_CLIENTS, meter, now),
        "account": Outflow::of(accounts.iter().map(|(_, account)| account)),
        "alarms": alarms::find(driver.node(), Some(driver), cluster.as_ref())?,
        "listeners": listeners.collect::<Value>(),
    });
    let vhosts: Vec<_> = accounts
        .iter()
        .map(|(key, _)| Subject::Vhost(*key))
        .collect();
    answer["queue_totals"]["messages_details"] = json!({ "rate": rounded(growth) });
    window.add(caller, &vhosts, &mut answer, "/queue_totals")?;
    Ok(Json(answer))
}

/// The virtual hosts that the caller sees. Unlike their list, it does not add up their queues.
async fn access(caller: Caller) -> Result<Json<Value>> {
    let mut vhosts = caller.view(&[], Core::entrances)?;
    vhosts.sort_unstable();
    let describe =
        |(name, enter, configure)| json!({ "name": name, "enter": enter, "configure": configure });
    Ok(Json(vhosts.into_iter().map(describe).collect()))
}

async fn whoami(caller: Caller) -> Json<Value> {
    identify(caller.user)
}

pub(super) fn identify(user: UserDefinition) -> Json<Value> {
    Json(json!({ "name": user.name, "tags": user.tags }))
}

async fn storage(caller: Caller, Query(window): Query<Window>) -> Result<Json<Value>> {
    caller.require(Role::Monitoring)?;
    let store = caller.app.driver.node().store().statistics()?;
    let fsync = match caller.app.front.fsync {
        Fsync::Always => "always".to_owned(),
        Fsync::Interval(interval) => humantime::format_duration(interval).to_string(),
        Fsync::Never => "never".to_owned(),
    };
    let mut answer = json!({
        "fsync": fsync,
        "disk_free_bytes": store.disk_free_bytes,
        "disk_full": alarms::is_disk_full(store.room_bytes),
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
        "quarantined_ranges": caller.app.driver.node().store().quarantined_ranges()?,
    });
    window.add_of_store(&caller, &mut answer)?;
    Ok(Json(answer))
}
