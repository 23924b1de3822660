//! The real platform: links are TLS over TCP.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::{Buf, BytesMut};
use futures_util::future::BoxFuture;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_rustls::{TlsStream, rustls};

use super::link::{Link, Stream, within};
use super::platform::Platform;
use super::secret::Keys;
use crate::listener::accept;

/// How many TLS handshakes a node answers at once. Beyond that it drops the oldest, so that strangers
/// cannot keep a peer out.
const MAX_INCOMING: usize = 128;
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// rustls asks for 4 KiB at a time, which would cost a system call each.
const READ_BYTES: usize = 128 << 10;
/// How much rustls encrypts before it writes.
const WRITE_BYTES: usize = 256 << 10;

thread_local! {
    /// The last read buffer that was emptied. Allocating one for each read would cost more than a small read.
    static SPARE_BUFFER: Cell<BytesMut> = Cell::default();
}

pub(super) struct Tcp {
    keys: Keys,
}

impl Tcp {
    pub(super) fn new(keys: Keys) -> Self {
        Self { keys }
    }

    /// Passes on each connection whose other end has the secret. It never returns.
    pub(super) async fn listen(
        &self,
        listener: TcpListener,
        links: mpsc::UnboundedSender<Link>,
    ) -> std::convert::Infallible {
        let mut handshakes = VecDeque::<JoinHandle<_>>::new();
        loop {
            let (socket, _) = accept(&listener).await;
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= MAX_INCOMING {
                handshakes.pop_front().inspect(JoinHandle::abort);
            }
            let acceptor = self.keys.acceptor.clone();
            let links = links.clone();
            handshakes.push_back(tokio::spawn(within(HANDSHAKE_TIME, async move {
                let stream = acceptor.accept(Socket::new(socket)?).await?;
                _ = links.send(into_link(stream.into()));
                Ok(())
            })));
        }
    }
}

impl Platform for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Link>> {
        Box::pin(async move {
            let socket = Socket::new(TcpStream::connect(address).await?)?;
            // The key is all that is verified, and an address as the name keeps rustls from sending one.
            let name = std::net::IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
            match self.keys.connector.connect(name, socket).await {
                Ok(stream) => Ok(into_link(stream.into())),
                Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => {
                        Err(io::Error::other("it has another MQ_CLUSTER_SECRET"))
                    }
                    _ => Err(error),
                },
            }
        })
    }

    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(async move {
            let found = tokio::net::lookup_host(address).await?;
            Ok(found.map(|address| address.to_string()).collect())
        })
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn clock_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as u64
    }

    fn random_id(&self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        (high ^ low).max(1)
    }
}

fn into_link(mut stream: TlsStream<Socket>) -> Link {
    match &mut stream {
        TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
        TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
    }
    Box::new(stream)
}

impl Stream for TlsStream<Socket> {
    fn move_here(&mut self) -> io::Result<()> {
        let stream = &mut self.get_mut().0.stream;
        *stream = TcpStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

/// A socket that reads ahead. It has no buffer while it waits, since there is one for each relayed client.
struct Socket {
    stream: TcpStream,
    input: BytesMut,
}

impl Socket {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        // BBR paces every burst with a timer, which costs a fifth of the throughput between close
        // machines. Reno is the one algorithm that any process may choose.
        #[cfg(target_os = "linux")]
        if sockopt::tcp_congestion(&stream).is_ok_and(|name| name.starts_with("bbr")) {
            _ = sockopt::set_tcp_congestion(&stream, "reno");
        }
        Ok(Self {
            stream,
            input: BytesMut::new(),
        })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, input } = self.get_mut();
        if input.is_empty() {
            ready!(stream.poll_read_ready(cx))?;
            *input = SPARE_BUFFER.take();
            input.reserve(READ_BYTES);
        }
        let read = match input.is_empty() {
            true => pin!(stream.read_buf(input)).poll(cx).map_ok(drop),
            false => Poll::Ready(Ok(())),
        };
        let length = input.len().min(out.remaining());
        out.put_slice(&input[..length]);
        input.advance(length);
        if input.is_empty() {
            SPARE_BUFFER.set(std::mem::take(input));
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
