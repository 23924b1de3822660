//! Describes the nodes, in the form that RabbitMQ's monitoring tools read.

use axum::routing::get;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{ApiError, Listing, Names, NodeCaller, NodeRoutes, Result, report};
use crate::alarms;
use crate::cluster::NodeReport;
use crate::core::Role;
use crate::driver::Node;

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new()
        .route("/api/nodes", get(list))
        .route("/api/nodes/{other}", get(show))
}

async fn list(caller: NodeCaller, listing: Listing) -> Result {
    listing.answer(nodes(caller).await?).await
}

async fn show(caller: NodeCaller, Names(names): Names, listing: Listing) -> Result {
    let mut nodes = nodes(caller).await?.into_iter();
    let node = nodes.find(|node| node["name"] == names[0]);
    listing.answer_one(node.ok_or_else(|| ApiError::not_found("such node"))?)
}

/// The figures of the process are there only for the node that answers.
async fn nodes(caller: NodeCaller) -> Result<Vec<Value>> {
    caller.require(Role::Monitoring)?;
    let node = caller.state.node.clone();
    let own = report::search(move || measure(&node)).await?;
    let Some(report) = caller.state.report() else {
        let host = System::host_name();
        let name = host.as_deref().unwrap_or("localhost");
        return Ok(vec![merge([common(name, true), own])]);
    };
    let describe = |node: &NodeReport| {
        let process = if node.name == report.node {
            own.clone()
        } else {
            Value::Null
        };
        merge([
            json!(node),
            common(&node.name, node.figures.is_some()),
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
        "name": format!("mq@{name}"),
        "type": "disc",
        "running": is_running,
        "partitions": [],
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
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": node.uptime().as_millis() as u64,
        "os_pid": pid.to_string(),
        "processors": std::thread::available_parallelism().ok(),
        "mem_used": process.map(|process| process.memory()),
        "disk_free": store.disk_free_bytes,
        "disk_free_alarm": alarms::is_disk_full(store.room_bytes),
        "fd_used": process.and_then(|process| process.open_files()),
        "fd_total": getrlimit(Resource::Nofile).current,
    }))
}
