//! Passes a request to the core: this node's own, or the leader's over a relay.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, body};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::service::Service as _;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{ApiError, CoreApi, NodeCaller, NodeRoutes, NodeState, Result, overview};
use crate::Protocol;
use crate::cluster::Relay;
use crate::core::Peer;
use crate::upstream::{Route, Service};

/// A relay that has been idle for longer is not used again, since the leader may be about to close it.
const REUSE_TIME: Duration = Duration::from_secs(10);

/// What the requests of one client's connection share.
pub(super) struct Connection {
    protocol: Protocol,
    peer: Peer,
    /// The core of this node that has served it.
    core: SetOnce<Arc<Service<CoreApi>>>,
    relay: Mutex<Option<HttpRelay>>,
}

struct HttpRelay {
    sender: SendRequest<body::Body>,
    last_request: Instant,
    /// Drives the connection, until this is dropped.
    _task: JoinSet<()>,
}

impl Connection {
    pub(super) fn new(protocol: Protocol, peer: Peer) -> Self {
        Self {
            protocol,
            peer,
            core: SetOnce::new(),
            relay: Mutex::default(),
        }
    }

    /// The connection must end then, since its requests and answers keep that core alive.
    pub(super) async fn core_withdrawn(&self) {
        self.core.wait().await.withdrawn().await;
    }

    async fn ask_core(&self, core: Arc<Service<CoreApi>>, request: Request) -> Result {
        let router = TowerToHyperService::new(core.api().router.clone());
        _ = self.core.set(core);
        let Ok(response) = router.call(request).await;
        Ok(response)
    }

    async fn ask_leader(&self, mut relay: HttpRelay, request: Request) -> Result {
        relay.last_request = Instant::now();
        let response = relay.sender.send_request(request).await;
        *self.relay.lock() = Some(relay);
        Ok(response.map_err(leader_lost)?.into_response())
    }

    async fn open_relay(&self) -> Option<HttpRelay> {
        let relay = self.relay.lock().take();
        let mut relay = relay.filter(|relay| relay.last_request.elapsed() < REUSE_TIME)?;
        relay.sender.ready().await.ok().map(|()| relay)
    }
}

impl HttpRelay {
    async fn new(relay: Relay) -> Result<Self> {
        let (link, ended) = relay.into_parts();
        let (sender, connection) = http1::handshake(TokioIo::new(link))
            .await
            .map_err(leader_lost)?;
        let task = async {
            tokio::select! {
                _ = connection => {}
                () = ended => {}
            }
        };
        Ok(Self {
            sender,
            last_request: Instant::now(),
            _task: JoinSet::from_iter([task]),
        })
    }
}

fn leader_lost(_: hyper::Error) -> ApiError {
    ApiError::unavailable(
        "the connection to the leader has ended; the request may or may not have been carried out",
    )
}

pub(super) async fn to_core(
    State(state): State<Arc<NodeState>>,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
) -> Result {
    request.extensions_mut().remove::<Arc<Connection>>();
    if let Some(relay) = connection.open_relay().await {
        return connection.ask_leader(relay, request).await;
    }
    match state
        .upstream
        .route(connection.protocol, &connection.peer)
        .await?
    {
        Route::Local(core) => connection.ask_core(core, request).await,
        Route::Leader(relay) => {
            connection
                .ask_leader(HttpRelay::new(relay).await?, request)
                .await
        }
    }
}

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new().route("/api/whoami", get(whoami))
}

/// The web page logs in with this, and must do so without a leader too. A leader's users are more
/// up to date than this node's.
async fn whoami(
    state: State<Arc<NodeState>>,
    connection: Extension<Arc<Connection>>,
    request: Request,
) -> Result {
    if state.outage().is_none() {
        return to_core(state, connection, request).await;
    }
    let caller = NodeCaller::from_request_parts(&mut request.into_parts().0, &state).await?;
    Ok(overview::identify(caller.user).into_response())
}
