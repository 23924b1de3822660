//! openraft's view of the applied state. The store does the applying, so this only follows the members.
//!
//! The store can take a snapshot at any time. So openraft's snapshots are only a name for the applied
//! state, and the real one is taken when a follower needs it.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use mq_storage::replication::ReceivedSnapshot;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::cache::Cache;
use super::log::Storage;
use super::types::{LogId, StoredMembership, Types};
use crate::cluster::wire::Members;

/// `None` stands for this node's own state.
pub(super) type SnapshotData = Option<(ReceivedSnapshot, Members)>;
pub(super) type Snapshot = SnapshotOf<Types, SnapshotData>;

#[derive(Clone)]
pub(super) struct StateMachine(pub Arc<Storage>);

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (last_log_id, last_membership) = self.applied_state().await?;
        Ok(Snapshot {
            meta: SnapshotMetaOf::<Types> {
                last_log_id,
                last_membership,
            },
            snapshot: None,
        })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.0.cache.lock().applied();
        Ok((Some(applied), self.0.local.members().to_membership()?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let local = &self.0.local;
        while let Some((entry, responder)) = entries.try_next().await? {
            if let EntryPayload::Membership(membership) = &entry.payload {
                local.set_members(local.members().with(Some(entry.log_id), membership));
            }
            self.0.cache.lock().set_applied(entry.log_id);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        snapshot: SnapshotData,
    ) -> io::Result<()> {
        let (Some((received, members)), Some(last)) = (snapshot, meta.last_log_id) else {
            return Err(io::Error::other(
                "only a received snapshot can be installed",
            ));
        };
        self.0.synced().await;
        self.0
            .local
            .blocking(|_| received.install())
            .await
            .map_err(io::Error::other)?;
        self.0.local.set_members(members);
        let mut cache = self.0.cache.lock();
        if cache.holds(last) {
            cache.set_applied(last);
        } else {
            *cache = Cache::after(last);
        }
        tracing::info!(entry = last.index, "installed a snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.build_snapshot().await.map(Some)
    }
}
