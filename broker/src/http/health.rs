//! Health checks: 200 if all is well, and otherwise 503 with the reason.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use mq_storage::Statistics;
use serde_json::json;

use super::{Caller, Names, Result, Routes};

/// With fewer free bytes than this, the disk counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/health/checks/alarms", get(alarms))
        .route("/health/checks/local-alarms", get(alarms))
        .route("/health/checks/virtual-hosts", get(in_service))
        .route("/health/checks/is-in-service", get(in_service))
        .route("/health/checks/ready-to-serve-clients", get(in_service))
        .route("/health/checks/node-is-quorum-critical", get(in_service))
        .route("/health/checks/port-listener/{port}", get(listener))
        .route("/health/checks/protocol-listener/{protocol}", get(listener))
        .route("/aliveness-test/{vhost}", get(aliveness))
}

pub(super) fn is_disk_full(store: &Statistics) -> bool {
    store.room_bytes < MIN_FREE_BYTES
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

async fn alarms(caller: Caller) -> Result {
    let full = is_disk_full(&caller.app.driver.node().store().statistics()?);
    Ok(health_response(full.then(|| {
        "the disk is full, and publishers are blocked".to_owned()
    })))
}

async fn in_service(caller: Caller) -> Response {
    let failure = caller.app.driver.node().store().progress().err();
    health_response(failure.map(|error| error.to_string()))
}

async fn listener(caller: Caller, Names(names): Names) -> Response {
    let wanted = match names[0].to_lowercase().as_str() {
        "amqp091" | "amqp0-9-1" => "amqp".to_owned(),
        other => other.to_owned(),
    };
    let mut listeners = caller.app.listeners.iter();
    let found = listeners
        .any(|(protocol, address)| wanted == *protocol || wanted == address.port().to_string());
    health_response((!found).then(|| format!("no listener for {wanted}")))
}

async fn aliveness(caller: Caller, Names(names): Names) -> Result {
    caller.open_session(&names[0]).await?;
    alarms(caller).await
}
