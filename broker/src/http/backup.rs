//! Streams a backup of the data directory, as a tar archive.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::SystemTime;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::body_writer::{BodyWriter, CHUNK_BYTES, Piece};
use super::{ApiError, Caller, Result, Routes};
use crate::blocking::blocking;
use crate::catalog::Backup;
use crate::core::Role;

pub(super) fn routes() -> Routes {
    Routes::new().route("/backup", get(download))
}

fn failed(cause: impl Display) -> ApiError {
    ApiError::internal(format_args!("cannot take a backup: {cause}"))
}

async fn download(caller: Caller) -> Result {
    caller.require(Role::Administrator)?;
    let guard = caller.app.backup_lock.clone().try_lock_owned();
    let guard =
        guard.map_err(|_| ApiError::new(StatusCode::CONFLICT, "another backup is running"))?;
    let node = caller.app.driver.node().clone();
    let (backup, guard) =
        blocking(move || (Backup::take(node.projector(), node.store()), guard)).await;
    let backup = backup.map_err(failed)?;
    let user = caller.user.name;

    let (mut writer, body) = BodyWriter::new();
    let send = move || {
        let written = write_archive(backup, &mut writer);
        // Unlocked before the end is sent, since the client may then ask for the next backup at
        // once.
        drop(guard);
        match written.and_then(|()| writer.blocking_send(Piece::End)) {
            Ok(()) => tracing::info!(user = &*user, "sent a backup"),
            Err(error) => tracing::warn!(user = &*user, %error, "giving up a backup"),
        }
    };
    // Not on the blocking pool, whose few threads serve consumers' reads.
    let thread = thread::Builder::new().name("mq-backup".to_owned());
    thread.spawn(send).map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], body).into_response())
}

fn write_archive(backup: Backup, writer: &mut BodyWriter) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, writer));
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
