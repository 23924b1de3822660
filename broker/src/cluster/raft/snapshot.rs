//! Sends the store and the catalog, as of one entry, to a follower that the log no longer serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mq_storage::Error;
use mq_storage::replication::ReceivedSnapshot;
use openraft::type_config::alias::SnapshotMetaOf;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;

use super::Raft;
use super::state_machine::Snapshot;
use super::types::{Types, Vote, log_id};
use crate::catalog;
use crate::cluster::link::{self, Link, malformed, within};
use crate::cluster::local::Local;
use crate::cluster::wire::{Ballot, Chunk, Members, Reply};

/// The longest wait for a chunk, which a checkpoint precedes, and for the reply.
const WAIT_TIME: Duration = Duration::from_secs(120);

/// How many chunks may wait between the disk and the link, so that both work at once. The receiver's
/// disk pauses at the end of each segment.
const BUFFERED_CHUNKS: usize = 16;

/// Returns the follower's vote.
pub(super) async fn send(local: &Arc<Local>, link: Link, vote: Vote) -> io::Result<Vote> {
    let (mut reader, writer) = tokio::io::split(link);
    let sending = async {
        send_chunks(local, writer, vote.into()).await?;
        within(WAIT_TIME, std::future::pending()).await
    };
    let reply: Reply = tokio::select! {
        biased;
        reply = link::receive(&mut reader) => reply?,
        failed = sending => failed?,
    };
    if reply.is_damaged {
        local.log.suspect_all();
    }
    reply
        .ballot
        .map(Into::into)
        .ok_or_else(|| io::Error::other(reply.problem))
}

async fn send_chunks(
    local: &Arc<Local>,
    mut writer: impl AsyncWrite + Unpin,
    ballot: Ballot,
) -> io::Result<()> {
    let has_lost_records = local.log.has_given_up();
    let export =
        local.blocking(|local| catalog::export(&local.replica.projector, &local.replica.store));
    let mut export = export.await.map_err(io::Error::other)?;
    let (chunks, mut read) = mpsc::channel(BUFFERED_CHUNKS);
    let reading = async move {
        loop {
            let next;
            (next, export) = local.blocking(move |_| (export.next(), export)).await;
            let next = next.transpose().inspect_err(|_| local.log.suspect_all());
            let bytes = next.map_err(io::Error::other)?.unwrap_or_default();
            let is_last = bytes.is_empty();
            if chunks.send(bytes).await.is_err() || is_last {
                return Ok(());
            }
        }
    };
    let sending = async {
        while let Some(bytes) = read.recv().await {
            let length = bytes.len() as u32;
            let head = link::encode(&Chunk {
                ballot,
                length,
                has_lost_records,
            });
            link::send_parts(&mut writer, &[head, bytes]).await?;
        }
        Ok(())
    };
    tokio::try_join!(reading, sending).map(drop)
}

/// The follower's side.
pub(super) async fn serve(raft: &Raft, local: &Arc<Local>, mut link: Link) -> io::Result<()> {
    let (ballot, received) = match receive(local, &mut link).await? {
        Ok(received) => received,
        Err(error) => {
            let is_damaged = matches!(error, Error::Replication(_));
            link::send(
                &mut link,
                &Reply {
                    problem: error.to_string(),
                    is_damaged,
                    ..Reply::default()
                },
            )
            .await?;
            // Closing with unread input could cost the leader the reply.
            return within(
                WAIT_TIME,
                tokio::io::copy(&mut link, &mut tokio::io::sink()),
            )
            .await
            .map(drop);
        }
    };
    let attachment = received
        .attachment()
        .map_or_else(Bytes::new, |one| one.bytes.clone());
    let members = Members::in_attachment(&attachment)?
        .ok_or_else(|| malformed("a snapshot without members"))?;
    let meta = SnapshotMetaOf::<Types> {
        last_log_id: Some(log_id(received.last())),
        last_membership: members.to_membership()?,
    };
    let snapshot = Snapshot {
        meta,
        snapshot: Some((received, members)),
    };
    let response = raft
        .install_full_snapshot(ballot.into(), snapshot)
        .await
        .map_err(io::Error::other)?;
    link::send(
        &mut link,
        &Reply {
            ballot: Some(response.vote.into()),
            ..Reply::default()
        },
    )
    .await
}

async fn receive(
    local: &Arc<Local>,
    link: &mut Link,
) -> io::Result<Result<(Ballot, ReceivedSnapshot), Error>> {
    let (chunks, mut received) = mpsc::channel(BUFFERED_CHUNKS);
    let receiving = async {
        loop {
            let chunk: Chunk = within(WAIT_TIME, link::receive(link)).await?;
            let length = chunk.length;
            let bytes = within(WAIT_TIME, link::receive_bytes(link, length)).await?;
            _ = chunks.send((chunk, bytes)).await;
            if length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let storing = async {
        let mut incoming = local.log.receive();
        // The node's status shows the progress for as long as this exists.
        let progress = local.track_snapshot();
        loop {
            let (chunk, bytes) = received.recv().await.expect("the sender outlives this");
            let length = bytes.len() as u64;
            if length == 0 {
                return incoming.finish().map(|received| (chunk.ballot, received));
            }
            if chunk.has_lost_records {
                incoming.accept_damage();
            }
            incoming = local.blocking(move |_| incoming.write(&bytes)).await?;
            let mut progress = progress.lock();
            progress.received_bytes += length;
            progress.total_bytes = progress
                .received_bytes
                .saturating_add(incoming.missing_bytes());
        }
    };
    tokio::select! {
        biased;
        stored = storing => Ok(stored),
        failed = receiving => failed,
    }
}
