//! The HTTP front end: RabbitMQ's management API, Prometheus metrics, and the web page.
//!
//! It makes changes through the same requests as the other front ends, so the core checks the
//! permissions.

mod backup;
mod bindings;
mod body_writer;
mod browse;
mod caller;
mod compatibility_stubs;
mod connections;
mod definitions;
mod definitions_file;
mod error;
mod exchanges;
mod extract;
mod health;
mod json;
mod listing;
mod message_json;
mod messages;
mod metrics;
mod nodes;
mod overview;
mod page;
mod policies;
mod queues;
mod redrive;
mod request_session;
mod reservation;
mod upload;
mod users;
mod vhosts;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mq_storage::Fsync;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::core::Peer;
use crate::driver::Driver;
use caller::Caller;
use error::{ApiError, Result};
use extract::{Body, Names, Query};
use listing::{Listing, Row, one, report};
use request_session::put;
use reservation::{Reservation, Reservations};

/// How long a connection may be idle, or take to send a request's head.
const HEAD_TIME: Duration = Duration::from_secs(30);

/// The most that a connection buffers, and so the largest head of a request.
const BUFFER_BYTES: usize = 64 << 10;

/// The state that all handlers share.
pub(crate) struct AppState {
    driver: Arc<Driver>,
    /// Each listener's protocol and address.
    listeners: Vec<(&'static str, SocketAddr)>,
    fsync: Fsync,
    head_timestamps: metrics::HeadTimestamps,
    /// Allows one backup at a time, which bounds the memory and the disk space that backups hold.
    backup_lock: Arc<tokio::sync::Mutex<()>>,
}

type Routes = Router<Arc<AppState>>;

#[derive(Clone)]
pub(crate) struct Http {
    router: Router,
    reservations: Reservations,
}

impl Http {
    pub(crate) fn new(
        driver: Arc<Driver>,
        listeners: Vec<(&'static str, SocketAddr)>,
        fsync: Fsync,
    ) -> Self {
        let api = [
            compatibility_stubs::routes(),
            backup::routes(),
            bindings::routes(),
            browse::routes(),
            connections::routes(),
            definitions::routes(),
            exchanges::routes(),
            health::routes(),
            messages::routes(),
            nodes::routes(),
            overview::routes(),
            policies::routes(),
            queues::routes(),
            redrive::routes(),
            users::routes(),
            vhosts::routes(),
        ];
        let api = api.into_iter().fold(Routes::new(), Routes::merge);
        let app = AppState {
            driver: driver.clone(),
            listeners,
            fsync,
            head_timestamps: metrics::HeadTimestamps::default(),
            backup_lock: Arc::default(),
        };
        let router = Routes::new()
            .nest("/api", api)
            .merge(metrics::routes())
            .layer(axum::middleware::map_response(keep_private))
            .merge(page::routes())
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such path"))
            .method_not_allowed_fallback(async || {
                ApiError::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "this path does not take that method",
                )
            });
        Self {
            router: router.with_state(Arc::new(app)),
            reservations: Reservations::new(driver.node().clone()),
        }
    }

    /// Serves one connection to its end.
    pub(crate) async fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) -> io::Result<()> {
        let router = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer);
            extract::drop_trailing_slash(request.uri_mut());
            let reservation = self.reservations.open();
            request.extensions_mut().insert(reservation.clone());
            // The parsed body counts against the budget until the handler is done.
            router.call(request).inspect(move |_| drop(reservation))
        });
        serve_with(socket, service).await
    }

    /// Answers a connection's first request with the reason why no request can be served.
    pub(crate) async fn refuse(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        reason: &str,
    ) -> io::Result<()> {
        let refusal = || {
            (
                [(header::CONNECTION, "close")],
                ApiError::unavailable(reason),
            )
        };
        let refuse = |_| std::future::ready(Ok(refusal().into_response()));
        serve_with(socket, service_fn(refuse)).await
    }
}

async fn serve_with(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl Service<
        hyper::Request<hyper::body::Incoming>,
        Response = Response,
        Error = Infallible,
    >,
) -> io::Result<()> {
    let mut connection = http1::Builder::new();
    connection
        .timer(TokioTimer::new())
        .max_buf_size(BUFFER_BYTES)
        .header_read_timeout(HEAD_TIME);
    let served = connection.serve_connection(TokioIo::new(socket), service);
    served.await.map_err(io::Error::other)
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
