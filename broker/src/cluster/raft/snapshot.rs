//! Sends the store and the catalog, as of one entry, to a follower that the log no longer serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mq_storage::Error;
use mq_storage::replication::ReceivedSnapshot;
use openraft::type_config::alias::SnapshotMetaOf;
use tokio::io::AsyncWrite;

use super::Raft;
use super::state_machine::Snapshot;
use super::types::{Types, Vote, log_id};
use crate::catalog;
use crate::cluster::link::{self, Link, malformed, within};
use crate::cluster::local::Local;
use crate::cluster::wire::{Ballot, Chunk, Members, Reply};

/// The longest wait for a chunk, which a checkpoint precedes, and for the reply.
const WAIT_TIME: Duration = Duration::from_secs(120);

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
    let export =
        local.blocking(|local| catalog::export(&local.replica.projector, &local.replica.store));
    let mut export = export.await.map_err(io::Error::other)?;
    loop {
        let next;
        (next, export) = local.blocking(move |_| (export.next(), export)).await;
        let bytes = next
            .transpose()
            .inspect_err(|_| local.log.suspect_all())
            .map_err(io::Error::other)?;
        let is_last = bytes.is_none();
        link::send(
            &mut writer,
            &Chunk {
                ballot,
                bytes: bytes.unwrap_or_default(),
            },
        )
        .await?;
        if is_last {
            return Ok(());
        }
    }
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
    let mut incoming = local.log.receive();
    loop {
        let Chunk { ballot, bytes } = within(WAIT_TIME, link::receive(link)).await?;
        if bytes.is_empty() {
            return Ok(incoming.finish().map(|received| (ballot, received)));
        }
        match local.blocking(move |_| incoming.write(&bytes)).await {
            Ok(rest) => incoming = rest,
            Err(error) => return Ok(Err(error)),
        }
    }
}
