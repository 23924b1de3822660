//! Describes the nodes, in the form that RabbitMQ's monitoring tools read.

use axum::routing::get;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{ApiError, Listing, Names, NodeCaller, NodeRoutes, Result, one, report};
use crate::alarms;
use crate::cluster::NodeReport;
use crate::core::Role;
use crate::driver::{Node, rabbitmq_name};
use crate::limits::usable_memory;

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new()
        .route("/api/nodes", get(list))
        .route("/api/nodes/{other}", get(show))
        .route("/api/nodes/{other}/memory", get(memory))
}

/// The parts of an Erlang system's memory, which tools expect to find.
const ERLANG_PARTS: &str = "connection_readers connection_writers connection_channels connection_other queue_procs \
    quorum_queue_procs stream_queue_procs stream_queue_replica_reader_procs stream_queue_coordinator_procs plugins \
    metadata_store other_proc metrics mgmt_db mnesia quorum_ets metadata_store_ets other_ets binary msg_index code \
    atom allocated_unused reserved_unallocated";

async fn list(caller: NodeCaller, listing: Listing) -> Result {
    listing.answer(nodes(caller).await?).await
}

async fn named(caller: NodeCaller, name: &str) -> Result<Value> {
    // The Nagios checks always ask for `rabbit@HOST`.
    let name = name
        .strip_prefix("rabbit@")
        .map_or_else(|| name.to_owned(), rabbitmq_name);
    one(
        nodes(caller)
            .await?
            .into_iter()
            .filter(|node| node["name"] == name),
        "such node",
    )
}

async fn show(caller: NodeCaller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_one(named(caller, &names[0]).await?)
}

async fn memory(caller: NodeCaller, Names(names): Names, listing: Listing) -> Result {
    let memory = named(caller, &names[0]).await?["mem_used"].as_u64().map_or(
        json!("not_available"),
        |used| {
            let mut parts: Value = ERLANG_PARTS
                .split_whitespace()
                .map(|part| (part, 0))
                .collect();
            parts["other_system"] = used.into();
            parts["strategy"] = "rss".into();
            parts["total"] = json!({ "rss": used, "allocated": used, "erlang": used });
            parts
        },
    );
    listing.answer_one(json!({ "memory": memory }))
}

/// The figures of the process are there only for the node that answers.
async fn nodes(caller: NodeCaller) -> Result<Vec<Value>> {
    caller.require(Role::Monitoring)?;
    let node = caller.state.node.clone();
    let own = report::search(move || measure(&node)).await?;
    let Some(report) = caller.state.report() else {
        return Ok(vec![merge([common(caller.state.node.name(), true), own])]);
    };
    let describe = |node: &NodeReport| {
        let process = if node.name == report.node {
            own.clone()
        } else {
            Value::Null
        };
        merge([
            json!(node),
            common(&rabbitmq_name(&node.name), node.figures.is_some()),
            process,
        ])
    };
    Ok(report.nodes.iter().map(describe).collect())
}

/// A later object's field replaces an earlier one's.
fn merge<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.iter().filter_map(Value::as_object).flatten();
    fields
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn common(name: &str, is_running: bool) -> Value {
    json!({
        "name": name,
        "type": "disc",
        "running": is_running,
        "partitions": [],
        "being_drained": false,
        "rates_mode": "basic",
        "enabled_plugins": [],
        // A store that is short of memory writes to disk, so there is no such alarm to raise.
        "mem_alarm": false,
    })
}

/// Values that the operating system does not report are null.
fn measure(node: &Node) -> Result<Value> {
    let store = node.store().statistics()?;
    let mut system = System::new().map_err(ApiError::internal)?;
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks().with_memory(),
    );
    let process = system.process(pid);
    let tasks = tokio::runtime::Handle::current().metrics();
    let open_files = process.and_then(|process| process.open_files());
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": node.uptime().as_millis() as u64,
        "os_pid": pid.to_string(),
        "processors": std::thread::available_parallelism().ok(),
        "mem_used": process.map(|process| process.memory()),
        "disk_free": store.disk_free_bytes,
        "disk_free_alarm": alarms::is_disk_full(store.room_bytes),
        "disk_free_limit": node.reserve_bytes(),
        "mem_limit": usable_memory(),
        "run_queue": tasks.global_queue_depth(),
        // Tasks stand for Erlang's processes, and have no limit.
        "proc_used": tasks.num_alive_tasks(),
        "proc_total": i32::MAX,
        "sockets_used": open_files,
        "sockets_total": node.limits().max_connections,
        "fd_used": open_files,
        "fd_total": getrlimit(Resource::Nofile).current,
    }))
}
