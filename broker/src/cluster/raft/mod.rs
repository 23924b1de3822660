//! Raft, from openraft. No type of that library leaves this module.

mod append;
mod cache;
mod log;
mod network;
mod snapshot;
mod state_machine;
mod types;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use mq_storage::replication::Batch;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::impls::OneshotResponder;
use openraft::raft::TransferLeaderRequest;
use openraft::{
    ChangeMembers, Config, Instant as _, Precondition, RaftMetrics, ServerState, SnapshotPolicy,
};
use tokio::time::{Instant, sleep};

#[cfg(feature = "fuzzing")]
pub(super) use append::decode as decode_append;
pub(super) use types::Proposer;

use super::link::{Link, within};
use super::local::Local;
use super::wire::{Members, NodeId, Role};
use crate::Error;
use log::{LogStore, Storage};
use network::Network;
use state_machine::StateMachine;
use types::{Proposal, Types};

const HEARTBEAT_MS: u64 = 50;
/// A follower helps no other candidate for this long after it has heard from the leader. It campaigns
/// after a further wait of between half of that and all of it.
const LEASE_MS: u64 = 600;
/// The leader counts on a little less, since clocks do not run at quite the same rate.
const LEASE: Duration = Duration::from_millis(LEASE_MS - 20);
/// How soon the store learns what the followers have got. Its ring of files holds little more than that.
const RETENTION_INTERVAL: Duration = Duration::from_millis(5);

type Raft = openraft::Raft<Types, StateMachine>;

#[derive(Clone)]
pub(super) struct Consensus {
    raft: Raft,
    storage: Arc<Storage>,
}

/// Raft's state at one moment.
#[derive(Debug, Default)]
pub(super) struct View {
    pub term: u64,
    pub role: Role,
    /// The leader of `term`, if this node has heard from it.
    pub leader: Option<NodeId>,
    /// As of the last entry, which may not be committed.
    pub members: Members,
    /// On the leader: the last index that each node is known to have synced.
    pub matched: BTreeMap<NodeId, u64>,
}

fn config() -> Arc<Config> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: LEASE_MS / 2,
        election_timeout_max: LEASE_MS,
        enable_pre_vote: Some(true),
        // A restarted leader would raise the term without a pre-vote.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 4096,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        backoff: Some("10ms 20ms ...100ms".into()),
        // A copy of a node that is too recent for its counters to show must not stop the leader.
        allow_log_reversion: Some(true),
        ..Config::default()
    };
    Arc::new(config.validate().expect("the settings are valid"))
}

fn failed(error: impl ToString) -> Error {
    Error::Cluster(format!("Raft has stopped: {}", error.to_string()))
}

fn lease_in(metrics: &RaftMetrics<Types>) -> Option<(u64, Instant)> {
    if metrics.state != ServerState::Leader {
        return None;
    }
    // No other node can be elected while the leader is the only voter.
    let silence = if metrics.membership_config.voter_ids().eq([metrics.id]) {
        Duration::ZERO
    } else {
        metrics.last_quorum_acked?.elapsed()
    };
    let lease = Instant::now() - silence + LEASE;
    (lease > Instant::now()).then_some((metrics.current_term, lease))
}

impl Consensus {
    pub(super) async fn start(local: Arc<Local>) -> Result<Self, Error> {
        let storage = Storage::open(local.clone()).map_err(failed)?;
        let start = || {
            Raft::new(
                local.id,
                config(),
                Network(storage.clone()),
                LogStore(storage.clone()),
                StateMachine(storage.clone()),
            )
        };
        let raft = match start().await {
            Ok(raft) => raft,
            // Raft reads the terms of old entries, and a file that is only kept for followers may be damaged.
            Err(_) => {
                storage.purge_applied();
                start().await.map_err(failed)?
            }
        };
        Ok(Self { raft, storage })
    }

    /// Tells the store which entries followers need, and Raft which ones the store has dropped. It
    /// returns only if Raft stops.
    pub(super) async fn run(&self) -> Error {
        let mut metrics = self.raft.metrics();
        loop {
            if let Err(fatal) = &metrics.borrow_and_update().running_state {
                return failed(fatal);
            }
            self.retain();
            let purged = self.storage.purged();
            if metrics
                .borrow_watched()
                .purged
                .is_none_or(|known| known.index < purged)
            {
                _ = self.raft.trigger().snapshot().await;
                _ = self.raft.trigger().purge_log(purged).await;
            }
            sleep(RETENTION_INTERVAL).await;
            if metrics.changed().await.is_err() {
                return failed("its task has ended");
            }
        }
    }

    fn retain(&self) {
        let storage = &self.storage;
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let mut rebuilding = storage.rebuilding.lock();
        let Some(progress) = &metrics.replication else {
            rebuilding.clear();
            storage.retain_from(storage.retained_from(), false);
            return storage.cache.lock().set_needed(u64::MAX);
        };
        let next_of = |id| {
            progress
                .get(&id)
                .copied()
                .flatten()
                .map(|matched| matched.index + 1)
        };
        // Until it has caught up, dropping entries would only cost the follower another snapshot.
        let applied = storage.cache.lock().applied().index;
        rebuilding.retain(|&id| {
            storage.local.peers.borrow().with_id(id).is_some() && next_of(id) <= Some(applied)
        });
        let needed = progress.keys().map(|&id| next_of(id)).min().flatten();
        storage.retain_from(
            needed.unwrap_or(storage.retained_from()),
            !rebuilding.is_empty(),
        );
        storage.cache.lock().set_needed(needed.unwrap_or(0));
    }

    pub(super) async fn shut_down(&self) {
        // Raft may be waiting for a disk that hangs.
        _ = tokio::time::timeout(Duration::from_secs(1), self.raft.shutdown()).await;
    }

    pub(super) fn view(&self) -> View {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let membership = &metrics.membership_config;
        let progress = metrics.replication.iter().flatten();
        View {
            term: metrics.current_term,
            role: match metrics.state {
                ServerState::Leader => Role::Leader,
                ServerState::Candidate => Role::Candidate,
                _ => Role::Follower,
            },
            leader: metrics
                .vote
                .committed
                .then_some(metrics.vote.leader_id.voted_for),
            members: self
                .storage
                .local
                .members()
                .with(*membership.log_id(), membership.membership()),
            matched: progress
                .filter_map(|(id, matched)| Some((*id, matched.as_ref()?.index)))
                .collect(),
        }
    }

    /// Waits until this node leads. Returns the term, and the time before which no other node can.
    pub(super) async fn next_lease(&self) -> (u64, Instant) {
        let mut votes = self.raft.watch_vote_progress();
        let mut metrics = self.raft.metrics();
        loop {
            if let Some(lease) = lease_in(&metrics.borrow_and_update()) {
                return lease;
            }
            // The metrics change with each entry, and a follower has no need to look that often.
            let is_own = votes
                .get()
                .is_none_or(|vote| vote.leader_id.voted_for == self.storage.local.id);
            let has_changed = if is_own {
                metrics.changed().await.is_ok()
            } else {
                votes.changed().await.is_ok()
            };
            if !has_changed {
                std::future::pending().await
            }
        }
    }

    pub(super) fn lease(&self, term: u64) -> Option<Instant> {
        let lease = lease_in(&self.raft.metrics().borrow_watched());
        lease
            .filter(|(led, _)| *led == term)
            .map(|(_, lease)| lease)
    }

    /// Waits for a condition that the store's progress brings about.
    pub(super) async fn wait_for_store(&self, condition: impl FnMut() -> bool) {
        self.storage.wait_until(condition).await;
    }

    /// Appends all of the batches in `term`, or none. It returns only if they are refused or discarded.
    pub(super) async fn propose(
        &self,
        term: u64,
        batches: Vec<Batch>,
        proposer: Arc<dyn Proposer>,
    ) {
        let (responder, outcome) = OneshotResponder::new_pair();
        let mut responder = Some(responder);
        let writes = batches.into_iter().map(|batch| {
            let proposer = Some(proposer.clone());
            (
                Proposal {
                    batch: batch.into(),
                    proposer,
                    memory: None,
                },
                responder.take(),
            )
        });
        let sent = self
            .raft
            .write_many(writes.collect::<Vec<_>>())
            .with_leader(term)
            .await;
        if sent.is_ok() && matches!(outcome.await, Ok(Ok(_))) {
            std::future::pending().await
        }
    }

    /// Stops waiting for the leader of `term`, which must be known to lead no more.
    pub(super) async fn forget_leader(&self, term: u64) {
        let vote = self.raft.metrics().borrow_watched().vote;
        let leader = vote.leader_id.voted_for;
        if vote.leader_id.term == term && leader != self.storage.local.id {
            // A transfer to another node only ends the lease here.
            _ = self
                .raft
                .handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None))
                .await;
        }
    }

    /// Asks for pre-votes.
    pub(super) async fn campaign(&self) {
        _ = self.raft.trigger().elect(true).await;
    }

    pub(super) async fn transfer(&self, successor: NodeId) {
        _ = self.raft.trigger().transfer_leader(successor).await;
    }

    /// Makes `new` the members, unless they are no longer `old`. It returns once that is committed.
    pub(super) async fn change_members(&self, old: &Members, new: Members) -> Result<(), String> {
        let learners = old.nodes.keys().copied().filter(|id| !old.is_voter(*id));
        let change = ChangeMembers::Batch(vec![
            ChangeMembers::RemoveNodes(learners.filter(|id| !new.nodes.contains_key(id)).collect()),
            ChangeMembers::SetNodes(new.nodes),
            ChangeMembers::ReplaceAllVoters(new.voters.into_iter().collect()),
        ]);
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id: old.entry.map(Into::into),
        };
        let changed = self.raft.change_membership_if(change, false, [unchanged]);
        changed.await.map(drop).map_err(|error| error.to_string())
    }

    pub(super) async fn serve_appends(&self, link: Link) -> io::Result<()> {
        append::serve(&self.raft, self.storage.clone(), link).await
    }

    pub(super) async fn serve_election(&self, link: Link) -> io::Result<()> {
        // Raft may never answer, if the disk hangs.
        within(
            Duration::from_secs(5),
            network::serve_election(&self.raft, &self.storage.local, link),
        )
        .await
    }

    pub(super) async fn serve_snapshot(&self, link: Link) -> io::Result<()> {
        snapshot::serve(&self.raft, &self.storage.local, link).await
    }
}
