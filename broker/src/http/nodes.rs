//! Describes this broker as a node, for monitoring tools that list the nodes of a cluster.

use axum::routing::get;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{ApiError, AppState, Caller, Listing, Names, Result, Routes, health, report};
use crate::core::Role;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/nodes", get(list))
        .route("/nodes/{other}", get(show))
}

async fn list(caller: Caller, listing: Listing) -> Result {
    listing.answer([node(caller).await?]).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let node = node(caller).await?;
    if node["name"] != names[0] {
        return Err(ApiError::not_found("such node"));
    }
    listing.answer_one(node)
}

async fn node(caller: Caller) -> Result<Value> {
    caller.require(Role::Monitoring)?;
    report::search(move || measure(&caller.app)).await
}

/// Values that the operating system does not report are null.
fn measure(app: &AppState) -> Result<Value> {
    let store = app.driver.node().store().statistics()?;
    let mut system = System::new().map_err(ApiError::internal)?;
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks().with_memory(),
    );
    let process = system.process(pid);
    Ok(json!({
        "name": format!("mq@{}", System::host_name().as_deref().unwrap_or("localhost")),
        "type": "disc",
        "running": true,
        "partitions": [],
        "uptime": app.driver.node().uptime().as_millis() as u64,
        "os_pid": pid.to_string(),
        "processors": std::thread::available_parallelism().ok(),
        "mem_used": process.map(|process| process.memory()),
        // A store that is short of memory writes to disk, so there is no such alarm to raise.
        "mem_alarm": false,
        "disk_free": store.disk_free_bytes,
        "disk_free_alarm": health::is_disk_full(&store),
        "fd_used": process.and_then(|process| process.open_files()),
        "fd_total": getrlimit(Resource::Nofile).current,
    }))
}
