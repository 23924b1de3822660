//! A follower passes each client's bytes to the leader and back, over a link of its own.

use std::io;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::sleep;

use super::link::{Link, Stream};
use super::wire::Preamble;
use crate::Protocol;
use crate::connection_task::{LINGER, Socket};
use crate::core::Peer;

/// The size of a read starts at the minimum, and grows while the socket keeps filling it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// The name and term of the peer that serves clients.
pub(super) type Upstream = Option<(String, u64)>;

impl<S: Stream + ?Sized> Socket for Box<S> {}

/// A client that a follower relays to this node.
pub(crate) struct RelayedClient {
    pub link: Link,
    pub protocol: Protocol,
    pub peer: Peer,
}

impl Preamble {
    pub(super) fn new(term: u64, protocol: Protocol, peer: &Peer) -> Self {
        Self {
            term,
            protocol: protocol.name().into(),
            remote: peer.remote.to_string(),
            local: peer.local.to_string(),
            certified: peer.certified.as_deref().map(str::to_owned),
        }
    }

    pub(super) fn into_client(self, link: Link) -> Option<RelayedClient> {
        let protocol = Protocol::named(&self.protocol)?;
        let peer = Peer {
            remote: self.remote.parse().ok()?,
            local: self.local.parse().ok()?,
            tls: protocol.has_tls(),
            certified: self.certified.map(Into::into),
            is_relayed: true,
        };
        Some(RelayedClient {
            link,
            protocol,
            peer,
        })
    }
}

/// A link to the leader for one client.
pub(crate) struct Relay {
    link: Link,
    upstream: watch::Receiver<Upstream>,
}

impl Relay {
    /// The relay ends when `upstream` changes.
    pub(super) fn new(link: Link, upstream: watch::Receiver<Upstream>) -> Self {
        Self { link, upstream }
    }

    /// The link, and what completes once its leader leads no more.
    pub(crate) fn into_parts(mut self) -> (Link, impl Future<Output = ()>) {
        (self.link, async move { _ = self.upstream.changed().await })
    }

    /// Returns when the leader has closed the connection, or leads no more.
    pub(crate) async fn run(mut self, client: &mut impl Socket) -> io::Result<()> {
        let (from_client, to_client) = client.halves();
        let (from_leader, to_leader) = self.link.halves();
        let mut up = std::pin::pin!(pump(from_client, to_leader).fuse());
        let mut down = std::pin::pin!(pump(from_leader, to_client));
        loop {
            tokio::select! {
                biased;
                // A client that has only stopped sending may still read.
                sent = &mut up => sent?,
                received = &mut down => break received?,
                _ = self.upstream.changed() => return Ok(()),
            }
        }
        // Closing a socket with unread input resets it, and the client could then lose the last frame.
        if !futures_util::future::FusedFuture::is_terminated(&*up) {
            tokio::select! {
                biased;
                _ = up => {}
                () = sleep(LINGER) => {}
            }
        }
        Ok(())
    }
}

/// Copies until the input ends, and passes that end on.
async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut size = MIN_READ_BYTES;
    let mut buffer = Vec::new();
    loop {
        if buffer.capacity() != size {
            // Pages of the buffer that no read has touched take no memory.
            buffer = Vec::with_capacity(size);
        }
        buffer.clear();
        // Many clients end TLS without its closing alert, and frames show a truncation anyway.
        match from.read_buf(&mut buffer).await {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            Ok(0) | Err(_) => return to.shutdown().await,
            Ok(_) => {}
        }
        size = (2 * buffer.len())
            .next_power_of_two()
            .clamp(MIN_READ_BYTES.max(size / 2), MAX_READ_BYTES);
        to.write_all(&buffer).await?;
        to.flush().await?;
    }
}
