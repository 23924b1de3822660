//! The cluster: its state as this node sees it, and changes of its members and its leader.

use axum::Json;
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use serde_json::Value;

use super::{ApiError, Body, Names, NodeCaller, NodeRoutes, NodeState, Result};
use crate::ClusterConfig;
use crate::cluster::{Action, Cluster, OrderError, Report};
use crate::core::Role;

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new()
        .route("/api/cluster", get(show))
        .route("/api/cluster/nodes/{name}", put(add).delete(remove))
        .route("/api/cluster/leader", post(transfer))
}

impl NodeState {
    /// `None` for a single broker.
    pub(super) fn report(&self) -> Option<Report> {
        Some(self.upstream.cluster()?.report())
    }

    /// Why this node cannot serve clients, if it cannot.
    pub(super) fn outage(&self) -> Option<String> {
        let failure = self.node.store().progress().err();
        failure
            .map(|error| error.to_string())
            .or_else(|| self.report()?.problem)
    }

    fn cluster(&self) -> Result<&Cluster> {
        let alone = || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "this broker is not a node of a cluster",
            )
        };
        Ok(self.upstream.cluster().ok_or_else(alone)?)
    }
}

async fn show(caller: NodeCaller) -> Result<Json<Report>> {
    caller.require(Role::Monitoring)?;
    Ok(Json(caller.state.cluster()?.report()))
}

fn text<'a>(Body(body): &'a Body, field: &str) -> Result<&'a str> {
    let text = body.get(field).map_or(Some(""), Value::as_str);
    text.ok_or_else(|| ApiError::bad_request(format_args!("{field} must be a string")))
}

async fn add(caller: NodeCaller, Names(names): Names, body: Body) -> Result<StatusCode> {
    let address = text(&body, "address")?;
    ClusterConfig::check_peer(&names[0], address).map_err(ApiError::bad_request)?;
    order(caller, Action::Add, &names[0], address).await
}

async fn remove(caller: NodeCaller, Names(names): Names) -> Result<StatusCode> {
    order(caller, Action::Remove, &names[0], "").await
}

async fn transfer(caller: NodeCaller, body: Body) -> Result<StatusCode> {
    order(caller, Action::Transfer, text(&body, "name")?, "").await
}

async fn order(
    caller: NodeCaller,
    action: Action,
    name: &str,
    address: &str,
) -> Result<StatusCode> {
    // An empty node knows no administrator yet, which is no fault of the login.
    let outage = || caller.state.outage().map(ApiError::unavailable);
    caller
        .require(Role::Administrator)
        .map_err(|refusal| outage().unwrap_or(refusal))?;
    match caller
        .state
        .cluster()?
        .order(action, name, address, &caller.user)
        .await
    {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(OrderError::Refused(reason)) => Err(ApiError::new(StatusCode::CONFLICT, reason)),
        Err(OrderError::Hindered(reason)) => Err(ApiError::unavailable(reason)),
    }
}
