//! Health checks: 200 if all is well, and otherwise 503 with the reason.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;

use super::{ApiError, Caller, Names, NodeCaller, NodeRoutes, NodeState, Result, Routes, report};
use crate::alarms::{self, Alarm};
use crate::cluster::{NodeReport, Report};

pub(super) fn routes() -> Routes {
    Routes::new().route("/aliveness-test/{vhost}", get(aliveness))
}

pub(super) fn node_routes() -> NodeRoutes {
    let checks = NodeRoutes::new()
        .route("/alarms", get(alarms))
        .route("/local-alarms", get(local_alarms))
        .route("/virtual-hosts", get(in_service))
        .route("/is-in-service", get(in_service))
        .route("/ready-to-serve-clients", get(in_service))
        .route("/is-leader", get(is_leader))
        .route("/node-is-quorum-critical", get(quorum_critical))
        .route(
            "/certificate-expiration/{count}/{unit}",
            get(certificate_expiration),
        )
        .route("/port-listener/{port}", get(listener))
        .route("/protocol-listener/{protocol}", get(listener));
    NodeRoutes::new()
        .nest("/api/health/checks", checks)
        .route("/api/alarms", get(list_alarms))
}

/// They need no login.
pub(super) fn probes() -> NodeRoutes {
    NodeRoutes::new()
        .route("/healthz", get(async || StatusCode::OK))
        .route("/readyz", get(ready))
}

impl NodeState {
    /// It blocks.
    pub(super) fn alarms(&self) -> Result<Vec<Alarm>> {
        let service = self.upstream.local();
        let driver = service.as_ref().map(|service| &**service.driver());
        Ok(alarms::find(&self.node, driver, self.report().as_ref())?)
    }
}

async fn list_alarms(caller: NodeCaller) -> Result<Json<Vec<Alarm>>> {
    report::search(move || caller.state.alarms().map(Json)).await
}

fn health_response(problem: Option<String>) -> Response {
    match problem {
        None => Json(json!({ "status": "ok" })).into_response(),
        Some(reason) => {
            let body = Json(json!({ "status": "failed", "reason": reason }));
            (StatusCode::SERVICE_UNAVAILABLE, body).into_response()
        }
    }
}

async fn local_alarms(caller: NodeCaller) -> Result {
    Ok(health_response(alarms::of_disk(&caller.state.node)?))
}

async fn alarms(caller: NodeCaller) -> Result {
    let of_peers = || {
        let is_full = |node: &NodeReport| {
            node.figures
                .as_ref()
                .is_some_and(|node| node.disk_free_alarm)
        };
        let full = caller.state.report()?.nodes.into_iter().find(is_full)?;
        Some(format!("the disk of node {} is full", full.name))
    };
    Ok(health_response(
        alarms::of_disk(&caller.state.node)?.or_else(of_peers),
    ))
}

async fn in_service(caller: NodeCaller) -> Response {
    health_response(caller.state.outage())
}

async fn is_leader(caller: NodeCaller) -> Response {
    let other = || {
        let Report { node, leader, .. } = caller.state.report()?;
        leader
            .filter(|leader| *leader != node)
            .map(|leader| format!("node {leader} leads"))
    };
    health_response(caller.state.outage().or_else(other))
}

/// Fails if stopping this node would leave no majority. As in RabbitMQ, a single broker passes.
async fn quorum_critical(caller: NodeCaller) -> Response {
    let critical = || {
        let report = caller.state.report()?;
        let missing = report.nodes.iter().filter(|node| !node.ready);
        let missing = missing.map(|node| format!("; node {} is down or behind", node.name));
        let left = report.tolerated_failures - i64::from(report.own().ready);
        (left < 0).then(|| {
            format!(
                "without node {} there is no majority{}",
                report.node,
                String::from_iter(missing)
            )
        })
    };
    health_response(critical())
}

/// For a probe, so it needs no login and says no more. A node of a cluster is ready once it counts
/// towards the majority, so that a rolling restart waits for that.
async fn ready(State(state): State<Arc<NodeState>>) -> StatusCode {
    if state.outage().is_none() && state.report().is_none_or(|report| report.own().ready) {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

async fn listener(caller: NodeCaller, Names(names): Names) -> Response {
    let wanted = match names[0].to_lowercase().as_str() {
        "amqp091" | "amqp0-9-1" => "amqp".to_owned(),
        other => other.to_owned(),
    };
    let mut listeners = caller.state.front.endpoints.iter();
    let found = listeners
        .any(|(protocol, address)| wanted == *protocol || wanted == address.port().to_string());
    health_response((!found).then(|| format!("no listener for {wanted}")))
}

async fn certificate_expiration(caller: NodeCaller, Names(names): Names) -> Result {
    let within = humantime::parse_duration(&names.concat()).map_err(ApiError::bad_request)?;
    let expires = caller
        .state
        .front
        .certificates
        .as_ref()
        .map(|certificates| certificates.expires());
    let soon = expires.filter(|expires| {
        expires
            .duration_since(SystemTime::now())
            .unwrap_or_default()
            <= within
    });
    Ok(health_response(soon.map(|at| {
        format!(
            "the certificate expires at {}",
            humantime::format_rfc3339_seconds(at)
        )
    })))
}

async fn aliveness(caller: Caller, Names(names): Names) -> Result {
    caller.open_session(&names[0]).await?;
    Ok(health_response(alarms::of_disk(caller.app.driver.node())?))
}
