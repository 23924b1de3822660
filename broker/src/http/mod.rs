//! The HTTP front end: RabbitMQ's management API, Prometheus metrics, and the web page.
//!
//! It makes changes through the same requests as the other front ends, so the core checks the
//! permissions. A node answers what concerns itself, and the cluster's members. All other requests go
//! to the core, which may be the leader's.

mod backup;
mod bindings;
mod body_writer;
mod browse;
mod caller;
mod cluster;
mod compatibility_stubs;
mod connections;
mod definitions;
pub(crate) mod definitions_file;
mod error;
mod exchanges;
mod export;
mod extract;
mod figures;
mod forward;
mod health;
mod json;
mod limits;
mod listing;
mod message_json;
mod messages;
mod metrics;
mod nodes;
mod overview;
mod page;
mod parameters;
mod policies;
mod queues;
mod redrive;
mod request_session;
mod reservation;
mod route;
mod samples;
mod shovels;
mod tail;
mod topic_permissions;
mod upload;
mod users;
mod vhosts;
mod why;
mod words;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mq_storage::Fsync;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Protocol;
use crate::cluster::Cluster;
use crate::core::Peer;
use crate::driver::{Driver, Node};
use crate::tls::Certificates;
use crate::upstream::Upstream;
use caller::{Caller, NodeCaller};
use error::{ApiError, Result};
use extract::{Body, Names, Query};
use forward::Connection;
use listing::{Listing, Row, one, report};
use request_session::put;
use reservation::{Reservation, Reservations};

/// How long a connection may be idle, or take to send a request's head.
const HEAD_TIME: Duration = Duration::from_secs(30);

/// The most that a connection buffers, and so the largest head of a request.
const BUFFER_BYTES: usize = 64 << 10;

/// What the API reports of the broker's set-up.
#[derive(Clone)]
pub(crate) struct Front {
    /// Each listener's protocol and address.
    pub endpoints: Vec<(&'static str, SocketAddr)>,
    pub fsync: Fsync,
    pub certificates: Option<Arc<Certificates>>,
}

/// The state of the handlers that need no core.
pub(crate) struct NodeState {
    node: Arc<Node>,
    upstream: Arc<Upstream<CoreApi>>,
    front: Front,
}

/// The state of the handlers of one core.
pub(crate) struct AppState {
    driver: Arc<Driver>,
    cluster: Option<Arc<Cluster>>,
    front: Front,
    head_timestamps: metrics::HeadTimestamps,
    /// Allows one backup at a time, which bounds the memory and the disk space that backups hold.
    backup_lock: Arc<tokio::sync::Mutex<()>>,
}

type Routes = Router<Arc<AppState>>;
type NodeRoutes = Router<Arc<NodeState>>;

/// The part of the API that one core answers.
pub(crate) struct CoreApi {
    app: Arc<AppState>,
    router: Router,
}

#[derive(Clone)]
pub(crate) struct Http {
    state: Arc<NodeState>,
    router: Router,
    /// For the listener that asks for no login.
    open_router: Router,
    reservations: Reservations,
}

impl Http {
    pub(crate) fn new(node: Arc<Node>, upstream: Arc<Upstream<CoreApi>>, front: Front) -> Self {
        let router = [
            cluster::routes(),
            health::node_routes(),
            health::probes(),
            metrics::routes(),
            nodes::routes(),
            forward::routes(),
        ];
        let router = router
            .into_iter()
            .fold(NodeRoutes::new(), NodeRoutes::merge)
            .layer(axum::middleware::map_response(keep_private))
            .merge(page::routes())
            .fallback(forward::to_core)
            .method_not_allowed_fallback(wrong_method);
        let state = Arc::new(NodeState {
            node: node.clone(),
            upstream,
            front,
        });
        let open_router = metrics::open_routes()
            .merge(health::probes())
            .layer(axum::middleware::map_response(keep_private));
        Self {
            router: router.with_state(state.clone()),
            open_router: open_router.with_state(state.clone()),
            state,
            reservations: Reservations::new(node),
        }
    }

    pub(crate) fn core_api(&self, driver: Arc<Driver>) -> CoreApi {
        let api = [
            compatibility_stubs::routes(),
            backup::routes(),
            bindings::routes(),
            browse::routes(),
            connections::routes(),
            definitions::routes(),
            exchanges::routes(),
            health::routes(),
            limits::routes(),
            messages::routes(),
            overview::routes(),
            parameters::routes(),
            policies::routes(),
            queues::routes(),
            redrive::routes(),
            route::routes(),
            shovels::routes(),
            tail::routes(),
            topic_permissions::routes(),
            users::routes(),
            vhosts::routes(),
            why::routes(),
        ];
        let api = api.into_iter().fold(Routes::new(), Routes::merge);
        let app = Arc::new(AppState {
            driver,
            cluster: self.state.upstream.cluster().cloned(),
            front: self.state.front.clone(),
            head_timestamps: metrics::HeadTimestamps::default(),
            backup_lock: Arc::default(),
        });
        let router = Routes::new()
            .nest("/api", api)
            .layer(axum::middleware::map_response(keep_private))
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such path"))
            .method_not_allowed_fallback(wrong_method);
        CoreApi {
            router: router.with_state(app.clone()),
            app,
        }
    }

    /// Serves one connection to its end, or to that of a core which it has used.
    pub(crate) async fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: Protocol,
        peer: Peer,
    ) -> io::Result<()> {
        let router = TowerToHyperService::new(if protocol == Protocol::Metrics {
            self.open_router
        } else {
            self.router
        });
        let connection = Arc::new(Connection::new(protocol, peer.clone()));
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            request.extensions_mut().insert(connection.clone());
            extract::drop_trailing_slash(request.uri_mut());
            let reservation = self.reservations.open();
            request.extensions_mut().insert(reservation.clone());
            // The parsed body counts against the budget until the handler is done.
            router.call(request).inspect(move |_| drop(reservation))
        });
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .max_buf_size(BUFFER_BYTES)
            .header_read_timeout(HEAD_TIME);
        tokio::select! {
            biased;
            () = connection.core_withdrawn() => Ok(()),
            served = server.serve_connection(TokioIo::new(socket), service) => served.map_err(io::Error::other),
        }
    }
}

async fn wrong_method() -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this path does not take that method",
    )
}

async fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}
