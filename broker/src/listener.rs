//! Accepts connections, counts them against the limit, and hands each to its protocol's front end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tracing::Instrument;

use crate::connection_task::{LINGER, PendingConnection, Socket};
use crate::core::{BrokerError, Peer};
use crate::driver::Driver;
use crate::http::Http;
use crate::{Error, amqp, native};

/// How many connections may wait to be accepted, as when all clients come back after a restart.
const BACKLOG: u32 = 4096;

/// The pause after an accept has failed, most likely for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How many connections beyond the limit are accepted. AMQP and native ones are only sent the
/// error. HTTP ones are served, so that an operator can still get in.
const SPARE_PERMITS: usize = 64;

/// Connections may not use this many descriptors, since the store stops if it cannot open a file.
const RESERVED_DESCRIPTORS: u64 = 384;

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// AMQP 0-9-1.
    Amqp,
    /// AMQP 0-9-1 over TLS.
    Amqps,
    /// The broker's own protocol, which `mq-client` and `mqctl` speak.
    Native,
    /// The broker's own protocol over TLS.
    NativeTls,
    /// The management API, the metrics and the web page.
    Http,
    /// The same over TLS.
    Https,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Amqp => "amqp",
            Self::Amqps => "amqps",
            Self::Native => "native",
            Self::NativeTls => "native-tls",
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    fn has_tls(self) -> bool {
        matches!(self, Self::Amqps | Self::NativeTls | Self::Https)
    }
}

/// Counts connections against the limit and serves them. All listeners share one acceptor,
/// which lasts for one term.
pub(crate) struct Acceptor {
    driver: Arc<Driver>,
    http: Http,
    max_connections: usize,
    permits: Arc<Semaphore>,
    spare_permits: Arc<Semaphore>,
}

impl Acceptor {
    pub(crate) fn new(driver: Arc<Driver>, http: Http) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let available = descriptors.saturating_sub(RESERVED_DESCRIPTORS).max(1);
        let max_connections =
            (driver.node().limits().max_connections as u64).min(available) as usize;
        if max_connections < driver.node().limits().max_connections {
            tracing::warn!(
                descriptors,
                max_connections,
                "the limit on open files lowers max-connections"
            );
        }
        Self {
            driver,
            http,
            max_connections,
            permits: Semaphore::new(max_connections).into(),
            spare_permits: Semaphore::new(SPARE_PERMITS).into(),
        }
    }

    /// A permit for one connection, if any is left, and an error unless the permit is within the
    /// limit.
    fn permit(&self) -> (Option<OwnedSemaphorePermit>, Option<BrokerError>) {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return (Some(permit), None);
        }
        let rejection = BrokerError::not_allowed(format_args!(
            "the limit of {} connections is reached (max-connections)",
            self.max_connections
        ));
        let permit = self.spare_permits.clone().try_acquire_owned();
        (permit.ok(), Some(rejection))
    }

    async fn accept(
        &self,
        protocol: Protocol,
        tls: Option<TlsAcceptor>,
        socket: TcpStream,
        rejection: Option<BrokerError>,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let peer = Peer {
            remote: socket.peer_addr()?,
            local: socket.local_addr()?,
            tls: tls.is_some(),
        };
        let pending =
            PendingConnection::now(peer, self.driver.node().limits().handshake_time, rejection);
        // Both calls of `serve` are boxed, or every connection's task would be large enough for
        // either.
        let Some(tls) = tls else {
            return Box::pin(self.serve(protocol, socket, pending)).await;
        };
        let handshake = pending.before_deadline(Box::pin(tls.accept(socket)));
        let socket = match handshake.await?.map(Box::new) {
            Ok(socket) => socket,
            // A load balancer's probe, most likely.
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            Err(error) => {
                let address = peer.remote.ip();
                self.driver
                    .node()
                    .logins()
                    .warn(address, "the TLS handshake failed", error);
                return Ok(());
            }
        };
        Box::pin(self.serve(protocol, socket, pending)).await
    }

    async fn serve(
        &self,
        protocol: Protocol,
        mut socket: impl Socket,
        pending: PendingConnection,
    ) -> io::Result<()> {
        match protocol {
            Protocol::Amqp | Protocol::Amqps => {
                let Some(task) = amqp::open(&self.driver, &mut socket, &pending).await? else {
                    return Ok(());
                };
                task.run(&self.driver, &mut socket).await
            }
            Protocol::Native | Protocol::NativeTls => {
                let Some(task) = native::open(&self.driver, &mut socket, &pending).await? else {
                    return Ok(());
                };
                task.run(&self.driver, &mut socket).await
            }
            Protocol::Http | Protocol::Https => {
                Box::pin(self.http.clone().serve(socket, pending.peer())).await
            }
        }
    }
}

/// Why a term ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The broker stops, and its clients have been told.
    Stop,
    /// Another core takes over. The connections are closed without a word.
    NewCore,
}

pub(crate) struct Listener {
    protocol: Protocol,
    address: SocketAddr,
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(crate) fn open(
        protocol: Protocol,
        address: SocketAddr,
        tls: Option<&TlsAcceptor>,
    ) -> Result<Self, Error> {
        if protocol.has_tls() && tls.is_none() {
            let name = protocol.name();
            return Err(Error::Config(format!("{name} needs tls-cert and tls-key")));
        }
        let failed = |cause| Error::system(format_args!("listen on {address}"), cause);
        let socket = listen(address).map_err(failed)?;
        Ok(Self {
            protocol,
            address: socket.local_addr().map_err(failed)?,
            socket,
            tls: tls.filter(|_| protocol.has_tls()).cloned(),
        })
    }

    /// The protocol's name, and the address that the socket is bound to.
    pub(crate) fn endpoint(&self) -> (&'static str, SocketAddr) {
        (self.protocol.name(), self.address)
    }

    /// Accepts connections until `ending` is set, and then ends them. Returns the listener, unless the
    /// broker stops. Between two terms, new connections wait in the socket's backlog.
    pub(crate) async fn run(
        self,
        acceptor: Arc<Acceptor>,
        ending: Arc<SetOnce<Ending>>,
    ) -> Option<Self> {
        let mut connections = JoinSet::new();
        let ending = loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                ending = ending.wait() => break *ending,
            };
            match accepted {
                Ok((socket, peer)) => {
                    let (permit, rejection) = acceptor.permit();
                    if let (None, Some(rejection)) = (&permit, &rejection) {
                        acceptor
                            .driver
                            .node()
                            .logins()
                            .log_refusal(peer.ip(), rejection);
                        continue;
                    }
                    let acceptor = acceptor.clone();
                    let protocol = self.protocol;
                    let tls = self.tls.clone();
                    let serving = async move {
                        let served = acceptor.accept(protocol, tls, socket, rejection).await;
                        drop(permit);
                        served.unwrap_or_else(|error| log_lost(&acceptor.driver, peer, &error));
                    };
                    connections.spawn(serving.instrument(tracing::info_span!("connection", %peer)));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        };
        if ending == Ending::NewCore {
            connections.shutdown().await;
            return Some(self);
        }
        drop(self.socket);
        // The core has told AMQP and native clients that it stops, so they get time to close. An
        // HTTP connection may just be idle, and is not waited for.
        let max_wait = match self.protocol {
            Protocol::Http | Protocol::Https => Duration::ZERO,
            _ => 2 * LINGER,
        };
        let _ = tokio::time::timeout(max_wait, async {
            while connections.join_next().await.is_some() {}
        })
        .await;
        connections.shutdown().await;
        None
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit keepalive, which detects dead peers that have turned heartbeats off.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn log_lost(driver: &Driver, peer: SocketAddr, error: &io::Error) {
    let logins = driver.node().logins();
    match error.kind() {
        io::ErrorKind::TimedOut => logins.warn(peer.ip(), "dropping the connection", error),
        _ => tracing::debug!(%error, "lost the connection"),
    }
}
