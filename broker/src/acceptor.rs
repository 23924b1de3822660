//! Counts connections against the limit, and hands each to its protocol's front end, or to the leader.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::JoinSet;
use tokio::time::timeout;

use tracing::Instrument;
use tracing::field::Empty;

use crate::cluster::{Cluster, RelayedClient};
use crate::connection_task::{LINGER, PendingConnection, Socket, before_deadline};
use crate::core::{BrokerError, Peer};
use crate::driver::{Driver, Node};
use crate::http::{CoreApi, Front, Http};
use crate::listener::Listener;
use crate::tls::Certificates;
use crate::upstream::{Route, Upstream};
use crate::{Protocol, amqp, native};

/// How many connections beyond the limit are accepted. AMQP and native ones are only sent the
/// error. HTTP ones are served, so that an operator can still get in.
const SPARE_PERMITS: usize = 64;

/// Connections may not use this many descriptors, since the store stops if it cannot open a file.
const RESERVED_DESCRIPTORS: u64 = 384;

/// Why the listeners end their connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The broker stops, and its clients have been told.
    Stop,
    /// The data directory is opened anew. The connections are closed without a word.
    Reopen,
}

/// All listeners share one.
pub(crate) struct Acceptor {
    node: Arc<Node>,
    upstream: Arc<Upstream<CoreApi>>,
    http: Http,
    ending: SetOnce<Ending>,
    max_connections: usize,
    permits: Arc<Semaphore>,
    spare_permits: Arc<Semaphore>,
}

impl Acceptor {
    pub(crate) fn new(node: Arc<Node>, cluster: Option<Arc<Cluster>>, front: Front) -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let mut available = descriptors.saturating_sub(RESERVED_DESCRIPTORS);
        if cluster.is_some() {
            // A relayed connection takes two, and the links between the nodes take some.
            available = available.saturating_sub(RESERVED_DESCRIPTORS / 2) / 2;
        }
        let max_connections = (node.limits().max_connections as u64).min(available.max(1)) as usize;
        if max_connections < node.limits().max_connections {
            tracing::warn!(
                descriptors,
                max_connections,
                "the limit on open files lowers max-connections"
            );
        }
        let upstream = Arc::new(Upstream::new(cluster));
        Arc::new(Self {
            http: Http::new(node.clone(), upstream.clone(), front),
            node,
            upstream,
            ending: SetOnce::new(),
            max_connections,
            permits: Semaphore::new(max_connections).into(),
            spare_permits: Semaphore::new(SPARE_PERMITS).into(),
        })
    }

    /// Has new connections served by this driver.
    pub(crate) fn offer(&self, driver: Arc<Driver>) {
        self.upstream
            .offer(driver.clone(), self.http.core_api(driver));
    }

    /// Closes the driver's connections without a word.
    pub(crate) fn withdraw(&self) {
        self.upstream.withdraw();
    }

    pub(crate) fn driver(&self) -> Option<Arc<Driver>> {
        Some(self.upstream.local()?.driver().clone())
    }

    pub(crate) fn end(&self, ending: Ending) {
        _ = self.ending.set(ending);
    }

    /// Accepts connections until the [end](Self::end), and then ends them. Returns the listener, unless
    /// the broker stops.
    pub(crate) async fn listen(self: Arc<Self>, listener: Listener) -> Option<Listener> {
        let protocol = listener.protocol();
        let mut connections = JoinSet::new();
        let ending = loop {
            let (socket, remote) = tokio::select! {
                accepted = listener.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                ending = self.ending.wait() => break *ending,
            };
            let tls = listener.tls();
            self.spawn(
                &mut connections,
                remote,
                async move |acceptor, rejection| {
                    acceptor.accept(protocol, tls, socket, rejection).await
                },
            );
        };
        let listener = (ending == Ending::Reopen).then_some(listener);
        // An HTTP connection may just be idle, and is not waited for.
        close(
            connections,
            ending == Ending::Stop && !protocol.is_http() && self.driver().is_some(),
        )
        .await;
        listener
    }

    /// Like [`listen`](Self::listen), for the clients that followers relay to this node.
    pub(crate) async fn take_relayed(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut connections = JoinSet::new();
        let ending = loop {
            let RelayedClient {
                link,
                protocol,
                peer,
            } = tokio::select! {
                client = cluster.next_relayed() => client,
                Some(_) = connections.join_next() => continue,
                ending = self.ending.wait() => break *ending,
            };
            self.spawn(
                &mut connections,
                peer.remote,
                async move |acceptor, rejection| {
                    acceptor.serve(protocol, link, peer, rejection).await
                },
            );
        };
        close(connections, ending == Ending::Stop).await;
    }

    /// Starts a connection's task, if a permit is left. `serve` gets an error unless the permit is
    /// within the limit.
    fn spawn<F>(
        self: &Arc<Self>,
        connections: &mut JoinSet<()>,
        peer: SocketAddr,
        serve: impl FnOnce(Arc<Self>, Option<BrokerError>) -> F + Send + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send,
    {
        let limit = self.max_connections;
        let full = || {
            BrokerError::not_allowed(format_args!(
                "the limit of {limit} connections is reached (max-connections)"
            ))
        };
        let permit = self.permits.clone().try_acquire_owned();
        let rejection = permit.is_err().then(full);
        let Ok(permit) = permit.or_else(|_| self.spare_permits.clone().try_acquire_owned()) else {
            return self.node.logins().log_refusal(peer.ip(), &full());
        };
        let acceptor = self.clone();
        let serving = async move {
            let served = serve(acceptor.clone(), rejection).await;
            drop(permit);
            match served {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => acceptor
                    .node
                    .logins()
                    .warn(peer.ip(), "dropping the connection", error),
                Err(error) => tracing::debug!(%error, "lost the connection"),
                Ok(()) => {}
            }
        };
        let span =
            tracing::info_span!("connection", %peer, user = Empty, vhost = Empty, client = Empty);
        connections.spawn(serving.instrument(span));
    }

    async fn accept(
        &self,
        protocol: Protocol,
        tls: Option<Arc<Certificates>>,
        socket: TcpStream,
        rejection: Option<BrokerError>,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut peer = Peer {
            remote: socket.peer_addr()?,
            local: socket.local_addr()?,
            tls: tls.is_some(),
            certified: None,
            is_relayed: false,
        };
        let Some(tls) = tls else {
            return self.serve(protocol, socket, peer, rejection).await;
        };
        let handshake = before_deadline(
            self.node.limits().handshake_time,
            Box::pin(tls.acceptor(protocol).accept(socket)),
        );
        let socket = match handshake.await?.map(Box::new) {
            Ok(socket) => socket,
            // A load balancer's probe, most likely.
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            Err(error) => {
                self.node
                    .logins()
                    .warn(peer.remote.ip(), "the TLS handshake failed", error);
                return Ok(());
            }
        };
        let chain = socket.get_ref().1.peer_certificates();
        peer.certified = chain.and_then(|chain| tls.login_name(chain.first()?));
        self.serve(protocol, socket, peer, rejection).await
    }

    /// The futures in here are boxed, or every connection's task would be large enough for each.
    async fn serve(
        &self,
        protocol: Protocol,
        mut socket: impl Socket,
        peer: Peer,
        rejection: Option<BrokerError>,
    ) -> io::Result<()> {
        let serving: BoxFuture<'_, _> = if protocol.is_http() {
            Box::pin(self.http.clone().serve(socket, protocol, peer))
        } else {
            let route = match rejection {
                Some(rejection) => Err(rejection),
                None => Box::pin(self.upstream.route(protocol, &peer)).await,
            };
            match route {
                Ok(Route::Leader(relay)) => Box::pin(async move { relay.run(&mut socket).await }),
                Ok(Route::Local(service)) => Box::pin(async move {
                    let driver = Ok(service.driver().clone());
                    tokio::select! {
                        biased;
                        () = service.withdrawn() => Ok(()),
                        served = self.log_in_and_run(protocol, socket, peer, driver) => served,
                    }
                }),
                Err(error) => Box::pin(self.log_in_and_run(protocol, socket, peer, Err(error))),
            }
        };
        serving.await
    }

    async fn log_in_and_run(
        &self,
        protocol: Protocol,
        mut socket: impl Socket,
        peer: Peer,
        driver: Result<Arc<Driver>, BrokerError>,
    ) -> io::Result<()> {
        let pending = PendingConnection::now(peer, self.node.limits().handshake_time, driver);
        if matches!(protocol, Protocol::Amqp | Protocol::Amqps) {
            if let (Some(task), Ok(driver)) = (
                amqp::open(&self.node, &mut socket, &pending).await?,
                pending.driver(),
            ) {
                return task.run(driver, &mut socket).await;
            }
        } else if let (Some(task), Ok(driver)) = (
            native::open(&self.node, &mut socket, &pending).await?,
            pending.driver(),
        ) {
            return task.run(driver, &mut socket).await;
        }
        Ok(())
    }
}

/// With `were_told`, the clients know that the broker stops, and get time to close.
async fn close(mut connections: JoinSet<()>, were_told: bool) {
    if were_told {
        _ = timeout(2 * LINGER, async {
            while connections.join_next().await.is_some() {}
        })
        .await;
    }
    connections.shutdown().await;
}
