//! The sockets on which the broker listens.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::Error;
use crate::tls::Certificates;

/// How many connections may wait to be accepted, as when all clients come back after a restart.
const BACKLOG: u32 = 4096;

/// The pause after an accept has failed, most likely for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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
    /// Only the metrics and the probes, with no login.
    Metrics,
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
            Self::Metrics => "metrics",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Amqp,
            Self::Amqps,
            Self::Native,
            Self::NativeTls,
            Self::Http,
            Self::Https,
        ];
        all.into_iter().find(|protocol| protocol.name() == name)
    }

    pub(crate) fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https | Self::Metrics)
    }

    pub(crate) fn has_tls(self) -> bool {
        matches!(self, Self::Amqps | Self::NativeTls | Self::Https)
    }
}

pub(crate) struct Listener {
    protocol: Protocol,
    address: SocketAddr,
    socket: TcpListener,
    tls: Option<Arc<Certificates>>,
}

impl Listener {
    pub(crate) fn open(
        protocol: Protocol,
        address: SocketAddr,
        tls: Option<&Arc<Certificates>>,
    ) -> Result<Self, Error> {
        if protocol.has_tls() && tls.is_none() {
            let name = protocol.name();
            return Err(Error::Config(format!("{name} needs tls-cert and tls-key")));
        }
        let failed = |cause| Error::system(format_args!("listen on {address}"), cause);
        let socket = listen(address)?;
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

    pub(crate) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(crate) fn tls(&self) -> Option<Arc<Certificates>> {
        self.tls.clone()
    }

    pub(crate) async fn accept(&self) -> (TcpStream, SocketAddr) {
        accept(&self.socket).await
    }
}

/// Waits for the next connection. It may be cancelled.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_RETRY).await;
    }
}

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    bind(address).map_err(|cause| Error::system(format_args!("listen on {address}"), cause))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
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
