//! Deliberate breaks of the protocol, which show that the simulator can fail.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::FutureExt;
use mq_storage::replication::Batch;
use mq_storage::{Commit, CommitNumber};

use super::node::Process;
use crate::cluster::raft::Proposer;
use crate::cluster::{Cluster, Leadership, Replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Break {
    ConfirmOnLocalSync,
    ForgetVote,
    ReplayUncommitted,
    AcceptDeposedBatch,
}

thread_local! {
    /// A batch that an earlier core has prepared.
    static DEPOSED: RefCell<Option<Batch>> = const { RefCell::new(None) };
}

struct Nobody;

impl Proposer for Nobody {
    fn appended(&self, _: CommitNumber, _: &Batch) {}
}

impl Break {
    pub(super) fn at_start(self, cluster: &Cluster) {
        let local = &cluster.local;
        match self {
            Self::ForgetVote => local
                .identity
                .update(|identity| identity.ballot = None)
                .unwrap(),
            Self::ReplayUncommitted => local.log.commit(CommitNumber::MAX).unwrap(),
            _ => {}
        }
    }

    pub(super) fn while_leading(self, replica: &Replica) {
        if self == Self::ConfirmOnLocalSync
            && let Ok(progress) = replica.store.progress()
        {
            _ = replica.store.log().unwrap().commit(progress.synced);
        }
    }

    /// Proposes a batch of the previous core, and keeps one of this core for the next.
    pub(super) fn at_election(self, process: &Process, leadership: &Leadership) {
        let queue = process.replica.store.queues().into_iter().next();
        let Some(queue) = queue.filter(|_| self == Self::AcceptDeposedBatch) else {
            return;
        };
        let mut commit = Commit::new();
        commit.set_tally(queue.id.lane(0), 0);
        let prepared = process.cluster.local.log.prepare(commit).unwrap();
        process.cluster.local.log.abandon_prepared();
        if let Some(deposed) = DEPOSED.replace(prepared) {
            let consensus = process.cluster.supervisor.consensus().unwrap();
            consensus
                .propose(leadership.term(), vec![deposed], Arc::new(Nobody))
                .now_or_never();
        }
    }
}
