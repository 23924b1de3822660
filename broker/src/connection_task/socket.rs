//! A connection's socket, plain or TLS, and the connection's state until it has logged in.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::server::TlsStream;

use crate::core::{BrokerError, Peer};
use crate::definitions::UserDefinition;
use crate::driver::Driver;

/// How long a client has to hang up after the broker's last frame. Closing a socket with unread
/// input resets the connection, and the client could then lose that frame.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// How much a client may send ahead while its login is checked, before it is read no further.
const READ_AHEAD_BYTES: usize = 16 << 10;

/// How long a login goes on after its client has stopped sending, since that client may still read.
/// The time does not depend on the password check, or the moment of closing would reveal its
/// result.
const HALF_CLOSED_TIME: Duration = Duration::from_millis(500);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The reading and the writing half.
    fn halves(
        &mut self,
    ) -> (
        impl AsyncRead + Unpin + Send,
        impl AsyncWrite + Unpin + Send,
    ) {
        tokio::io::split(self)
    }

    /// Writes all of `bytes`, and leaves none of them in a buffer of TLS.
    fn send(&mut self, bytes: &[u8]) -> impl Future<Output = io::Result<()>> + Send {
        async {
            self.write_all(bytes).await?;
            self.flush().await
        }
    }

    /// Waits for `login`, and gives up if the client hangs up. Bytes that arrive meanwhile go to
    /// `input`.
    fn unless_hung_up<T>(
        &mut self,
        input: &mut BytesMut,
        login: impl Future<Output = T> + Send,
    ) -> impl Future<Output = io::Result<T>> + Send {
        let hung_up = async {
            while let Ok(1..) = self.read_buf(input).await {
                if input.len() > READ_AHEAD_BYTES {
                    std::future::pending::<()>().await;
                }
            }
            sleep(HALF_CLOSED_TIME).await;
        };
        // Boxed, or every connection's task would keep room for it.
        Box::pin(async {
            tokio::select! {
                biased;
                outcome = login => Ok(outcome),
                () = hung_up => Err(ErrorKind::UnexpectedEof.into()),
            }
        })
    }
}

/// The halves of a TCP stream share no state, and so need no lock.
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

impl Socket for Box<TlsStream<TcpStream>> {}

/// A connection that has yet to log in.
pub(crate) struct PendingConnection {
    peer: Peer,
    /// The driver that serves it, or why it is to be refused whatever its credentials are.
    driver: Result<Arc<Driver>, BrokerError>,
    /// Set for a connection that the broker makes to itself.
    internal_user: Option<UserDefinition>,
    /// The deadline for the login.
    deadline: Instant,
}

impl PendingConnection {
    pub(crate) fn now(
        peer: Peer,
        handshake_time: Duration,
        driver: Result<Arc<Driver>, BrokerError>,
    ) -> Self {
        Self {
            peer,
            driver,
            internal_user: None,
            deadline: Instant::now() + handshake_time,
        }
    }

    pub(crate) fn internal(
        user: UserDefinition,
        handshake_time: Duration,
        driver: Arc<Driver>,
    ) -> Self {
        Self {
            internal_user: Some(user),
            ..Self::now(Peer::internal(), handshake_time, Ok(driver))
        }
    }

    /// The user who needs no password on this connection.
    pub(crate) async fn external_user(&self) -> Result<UserDefinition, BrokerError> {
        match &self.internal_user {
            Some(user) => Ok(user.clone()),
            None => self.driver()?.log_in_by_certificate(&self.peer).await,
        }
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(crate) fn driver(&self) -> Result<&Arc<Driver>, BrokerError> {
        self.driver.as_ref().map_err(Clone::clone)
    }

    pub(crate) async fn before_deadline<T>(
        &self,
        handshake: impl Future<Output = T>,
    ) -> io::Result<T> {
        before_deadline(
            self.deadline.saturating_duration_since(Instant::now()),
            handshake,
        )
        .await
    }
}

pub(crate) async fn before_deadline<T>(
    time: Duration,
    handshake: impl Future<Output = T>,
) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, "no login in time (handshake-time)");
    timeout(time, handshake).await.map_err(late)
}
