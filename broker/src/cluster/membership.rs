//! The leader replaces the id of a node that has come back under a new one.
//!
//! The new id is a learner until it has caught up. One change of voters then swaps it for the old id.

use std::collections::BTreeSet;

use tokio::time::sleep;

use super::local::Local;
use super::raft::{Consensus, View};
use super::status::INTERVAL;
use super::wire::{NodeId, Role};

enum Change {
    AddLearner(NodeId, String),
    RemoveLearner(NodeId),
    SetVoters(BTreeSet<NodeId>),
}

/// Makes one change at a time. It never returns.
pub(super) async fn run(local: &Local, consensus: &Consensus) -> std::convert::Infallible {
    let mut applied = u64::MAX;
    loop {
        let view = consensus.view();
        match next_change(local, &view, applied).filter(|_| view.role == Role::Leader) {
            Some(Change::AddLearner(id, name)) => {
                tracing::info!(peer = name, "rebuilding a node under a new id");
                consensus.add_learner(id, name).await;
            }
            Some(Change::RemoveLearner(id)) => consensus.remove_learner(id).await,
            Some(Change::SetVoters(voters)) => consensus.set_voters(voters).await,
            None => {}
        }
        applied = local.log.bounds().applied.index.get();
        sleep(INTERVAL).await;
    }
}

/// A learner has caught up once it has the entries through `recent`.
fn next_change(local: &Local, view: &View, recent: u64) -> Option<Change> {
    let members = &view.members;
    let voters = members.voters.iter().copied();
    if !members.outgoing_voters.is_empty() {
        return Some(Change::SetVoters(voters.collect()));
    }
    local.peers.borrow().heard().find_map(|(name, status)| {
        let is_named = |id: &NodeId| members.names.get(id).is_some_and(|other| other == name);
        let old = voters
            .clone()
            .find(is_named)
            .filter(|old| *old != status.id && !status.has_own_data)?;
        let mut learners = members.names.keys().copied().filter(|id| *id != old);
        match learners.find(is_named) {
            None => Some(Change::AddLearner(status.id, name.to_owned())),
            Some(learner) if learner != status.id => Some(Change::RemoveLearner(learner)),
            Some(learner) => {
                let swapped = voters
                    .clone()
                    .map(|id| if id == old { learner } else { id });
                (*view.matched.get(&learner)? >= recent)
                    .then(|| Change::SetVoters(swapped.collect()))
            }
        }
    })
}
