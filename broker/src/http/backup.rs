//! Streams a backup of the data folder, as a tar archive.

use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Routes;
use super::caller::Caller;
use super::failure::{Failure, Result};
use crate::catalog::Backup;
use crate::core::Role;
use crate::hub::blocking;

const CHUNK_BYTES: usize = 256 << 10;

/// A client that takes no chunk for this long loses its backup, which holds disk space.
const STALL_TIME: Duration = Duration::from_secs(60);

pub(super) fn routes() -> Routes {
    Routes::new().route("/backup", get(download))
}

async fn download(caller: Caller) -> Result {
    caller.require(Role::Administrator)?;
    let failed = |cause| {
        let reason = format_args!("cannot take a backup: {cause}");
        Failure::internal(reason)
    };
    let turn = caller.site.backup_turn.clone().try_lock_owned();
    let turn = turn.map_err(|_| Failure::new(StatusCode::CONFLICT, "another backup is running"))?;
    let hub = caller.site.hub.clone();
    let (backup, turn) = blocking(move || (Backup::take(&hub.catalog, &hub.store), turn)).await;
    let (backup, user) = (backup.map_err(failed)?, caller.user.name);

    let (mut outlet, body) = Outlet::new(STALL_TIME);
    let send = move || {
        let written = write_archive(backup, &mut outlet);
        // Whoever has seen the end may ask for the next one at once.
        drop(turn);
        match written.and_then(|()| outlet.send(Piece::End)) {
            Ok(()) => tracing::info!(?user, "sent a backup"),
            Err(error) => tracing::warn!(?user, %error, "giving up a backup"),
        }
    };
    // Not on the blocking pool, whose few threads serve consumers' reads.
    let thread = thread::Builder::new().name("mq-backup".to_owned());
    thread.spawn(send).map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], body).into_response())
}

fn write_archive(backup: Backup, outlet: &mut Outlet) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, outlet));
    backup.each_file(|path, length, contents| {
        let mut header = tar::Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now.as_secs());
        archive.append_data(&mut header, path, contents)
    })?;
    archive.into_inner()?.flush()
}

enum Piece {
    Chunk(Bytes),
    End,
}

/// Lets a thread write a response's body, no faster than the client reads it.
struct Outlet {
    /// `None` after a failure, so that writers which flush as they are dropped do not wait again.
    pieces: Option<mpsc::Sender<Piece>>,
    patience: Duration,
    runtime: Handle,
}

impl Outlet {
    /// The body fails unless it is sent [`Piece::End`], so a part of it never looks like the whole.
    fn new(patience: Duration) -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(2);
        let chunks = futures_util::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|piece| match piece {
                Some(Piece::Chunk(chunk)) => Some(Ok(chunk)),
                Some(Piece::End) => None,
                None => Some(Err(io::Error::other("the backup was given up"))),
            })
        });
        let outlet = Self {
            pieces: Some(sender),
            patience,
            runtime: Handle::current(),
        };
        (outlet, Body::from_stream(chunks))
    }

    fn send(&mut self, piece: Piece) -> io::Result<()> {
        let pieces = self.pieces.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let sending = pieces.send_timeout(piece, self.patience);
        self.runtime.block_on(sending).map_err(|error| {
            io::Error::other(match error {
                mpsc::error::SendTimeoutError::Timeout(_) => "the client has stopped reading",
                mpsc::error::SendTimeoutError::Closed(_) => "the connection has ended",
            })
        })?;
        self.pieces = Some(pieces);
        Ok(())
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(Piece::Chunk(Bytes::copy_from_slice(chunk)))?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_that_stalls_fails_the_writer_and_gets_no_whole_body() {
        let (mut outlet, body) = Outlet::new(Duration::from_millis(10));
        let written = blocking(move || outlet.write_all(&vec![0; 4 * CHUNK_BYTES])).await;
        assert!(written.unwrap_err().to_string().contains("stopped reading"));
        assert!(axum::body::to_bytes(body, usize::MAX).await.is_err());
    }
}
