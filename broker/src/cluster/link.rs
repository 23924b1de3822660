//! A link is one authenticated byte stream between two nodes. Each message on it follows its length.

use std::io::{self, ErrorKind, IoSlice};
use std::time::Duration;

use bytes::Bytes;
use mq_storage::MAX_COMMIT_BYTES;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::timeout;

/// The largest message or batch.
const MAX_BYTES: usize = MAX_COMMIT_BYTES + (1 << 20);
/// Beyond this, memory for a message is allocated as its bytes arrive.
const PREALLOCATED_BYTES: usize = 2 << 20;
/// A large message lets the heartbeats on its thread run after each part of this size.
const YIELD_BYTES: usize = 2 << 20;
/// A write that makes no progress for this long fails.
const WRITE_TIME: Duration = Duration::from_secs(10);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {
    /// Has the calling runtime wait for the stream's socket from now on.
    fn move_here(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) type Link = Box<dyn Stream>;

pub(super) fn malformed(problem: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem.to_string())
}

pub(super) async fn within<T>(
    time: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(time, work).await?
}

pub(super) fn encode(message: &impl Message) -> Bytes {
    let mut bytes = (message.encoded_len() as u32).to_le_bytes().to_vec();
    message.encode(&mut bytes).expect("a vector grows");
    bytes.into()
}

pub(super) async fn send(
    link: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> io::Result<()> {
    send_parts(link, &[encode(message)]).await
}

pub(super) async fn send_parts(
    link: &mut (impl AsyncWrite + Unpin),
    parts: &[Bytes],
) -> io::Result<()> {
    let parts = parts.iter().filter(|part| !part.is_empty());
    let mut slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
    let mut rest = &mut slices[..];
    let mut unyielded = 0;
    while !rest.is_empty() {
        let written = within(WRITE_TIME, link.write_vectored(rest)).await?;
        IoSlice::advance_slices(&mut rest, written);
        progress(&mut unyielded, written, ErrorKind::WriteZero).await?;
    }
    within(WRITE_TIME, link.flush()).await
}

pub(super) async fn receive<M: Message + Default>(
    link: &mut (impl AsyncRead + Unpin),
) -> io::Result<M> {
    let length = link.read_u32_le().await?;
    M::decode(receive_bytes(link, length).await?).map_err(malformed)
}

/// The result has no spare capacity, since the store may keep it.
pub(super) async fn receive_bytes(
    link: &mut (impl AsyncRead + Unpin),
    length: u32,
) -> io::Result<Bytes> {
    let length = length as usize;
    if length > MAX_BYTES {
        return Err(malformed(format_args!(
            "a message of {length} bytes is over the limit of {MAX_BYTES}"
        )));
    }
    let mut link = link.take(length as u64);
    let mut bytes = Vec::new();
    let mut unyielded = 0;
    while bytes.len() < length {
        if bytes.len() == bytes.capacity() {
            bytes.reserve_exact(
                (length - bytes.len()).min(PREALLOCATED_BYTES.max(15 * bytes.len())),
            );
        }
        let read = link.read_buf(&mut bytes).await?;
        progress(&mut unyielded, read, ErrorKind::UnexpectedEof).await?;
    }
    Ok(bytes.into())
}

/// Counts the bytes of one read or write, and yields when that is due. No bytes mean `stalled`.
async fn progress(unyielded: &mut usize, bytes: usize, stalled: ErrorKind) -> io::Result<()> {
    if bytes == 0 {
        return Err(stalled.into());
    }
    *unyielded += bytes;
    if *unyielded >= YIELD_BYTES {
        *unyielded = 0;
        yield_now().await;
    }
    Ok(())
}

/// Sends a request, and waits at most `time` for its answer.
pub(super) async fn call<M: Message + Default>(
    link: &mut Link,
    request: &impl Message,
    time: Duration,
) -> io::Result<M> {
    send(link, request).await?;
    within(time, receive(link)).await
}
