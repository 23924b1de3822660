//! A connection's socket, plain or TLS, and the terms on which it has arrived.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::server::TlsStream;

use crate::core::{Peer, Refusal};

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The reading and the writing half.
    fn halves(
        &mut self,
    ) -> (
        impl AsyncRead + Unpin + Send,
        impl AsyncWrite + Unpin + Send,
    );

    /// Writes all of `bytes`, and leaves none of them in a buffer of TLS.
    fn send(&mut self, bytes: &[u8]) -> impl Future<Output = io::Result<()>> + Send {
        async {
            self.write_all(bytes).await?;
            self.flush().await
        }
    }
}

/// Its halves share nothing, and so need no lock.
impl Socket for TcpStream {
    fn halves(
        &mut self,
    ) -> (
        impl AsyncRead + Unpin + Send,
        impl AsyncWrite + Unpin + Send,
    ) {
        self.split()
    }
}

impl Socket for Box<TlsStream<TcpStream>> {
    fn halves(
        &mut self,
    ) -> (
        impl AsyncRead + Unpin + Send,
        impl AsyncWrite + Unpin + Send,
    ) {
        tokio::io::split(self)
    }
}

/// A connection that has yet to log in.
pub(crate) struct Arrival {
    pub peer: Peer,
    /// Why it is to be turned away, whoever it is.
    refusal: Option<Refusal>,
    /// For all of its handshakes together.
    deadline: Instant,
}

impl Arrival {
    pub(crate) fn now(peer: Peer, handshake_time: Duration, refusal: Option<Refusal>) -> Self {
        Self {
            peer,
            refusal,
            deadline: Instant::now() + handshake_time,
        }
    }

    pub(crate) fn check_welcome(&self) -> Result<(), Refusal> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub(crate) async fn in_time<T>(&self, handshake: impl Future<Output = T>) -> io::Result<T> {
        let late = |_| io::Error::new(ErrorKind::TimedOut, "no login in time (handshake-time)");
        timeout_at(self.deadline, handshake).await.map_err(late)
    }
}
