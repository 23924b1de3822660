//! The changes of members that the leader makes by itself, one at a time.
//!
//! A node that is added, or comes back under a new id, is a learner until it has caught up. One change
//! of voters then makes it a voter, in place of any old id of its name.

use tokio::time::sleep;

use super::local::Local;
use super::peers::Peers;
use super::raft::{Consensus, View};
use super::status::INTERVAL;
use super::wire::{Member, Members, NodeId, Role, Status};

/// A change that fails is made again by whoever leads then. It never returns.
pub(super) async fn run(local: &Local, consensus: &Consensus) -> std::convert::Infallible {
    let mut applied = u64::MAX;
    loop {
        let view = consensus.view();
        let change = next_change(local, &view, applied).filter(|_| view.role == Role::Leader);
        if let Some((members, what)) = change
            && consensus
                .change_members(&view.members, members)
                .await
                .is_ok()
        {
            tracing::info!("{what}");
        }
        applied = local.log.bounds().applied.index.get();
        sleep(INTERVAL).await;
    }
}

/// The next members, and what to log. A learner has caught up once it has the entries through `recent`.
fn next_change(local: &Local, view: &View, recent: u64) -> Option<(Members, String)> {
    let members = &view.members;
    if !members.outgoing_voters.is_empty() {
        let finished = members
            .clone()
            .retain(|id| members.voters.contains(&id) || !members.is_voter(id));
        return Some((finished, "finished a change of voters".into()));
    }
    let peers = local.peers.borrow();
    let of_peer = |(name, status): (&str, &Status)| {
        let (_, node) = members.newest(name)?;
        if !members.nodes.contains_key(&status.id) {
            let may_join = [0, members.cluster].contains(&status.cluster) && !status.has_own_data;
            let changed = members.clone().put(status.id, node.clone());
            return may_join.then(|| (changed, format!("rebuilding node {name} under a new id")));
        }
        if members.is_voter(status.id) || *view.matched.get(&status.id)? < recent {
            return None;
        }
        let mut changed = members
            .clone()
            .retain(|id| id == status.id || members.nodes[&id].name != name);
        changed.voters.push(status.id);
        Some((
            changed,
            format!("node {name} has caught up, and is a voter"),
        ))
    };
    let change = peers.heard().find_map(of_peer);
    change.or_else(|| raise_version(local, &peers, members))
}

/// A newer version is used once every member runs, and speaks it.
fn raise_version(local: &Local, peers: &Peers, members: &Members) -> Option<(Members, String)> {
    let mut version = local.platform.versions().newest;
    for &id in members.nodes.keys().filter(|id| **id != local.id) {
        version = version.min(peers.with_id(id)?.versions.newest);
    }
    (version > members.version()).then(|| {
        let mut raised = members.clone();
        raised
            .nodes
            .values_mut()
            .for_each(|node| node.version = version);
        (
            raised,
            format!("the cluster now uses version {version} of its protocol"),
        )
    })
}

impl Members {
    /// Adds a learner, or changes a member's address. Any other learner of that name goes.
    pub(super) fn put(self, id: NodeId, node: Member) -> Self {
        let others: Vec<_> = self
            .ids_of(&node.name)
            .filter(|id| !self.is_voter(*id))
            .collect();
        let mut members = self.retain(|id| !others.contains(&id));
        members.nodes.insert(id, node);
        members
    }

    pub(super) fn retain(mut self, keep: impl Fn(NodeId) -> bool) -> Self {
        self.nodes.retain(|id, _| keep(*id));
        self.voters.retain(|id| keep(*id));
        self
    }
}
