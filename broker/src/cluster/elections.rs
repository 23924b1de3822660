//! Hastens the elections that are sure to come, and hands over the leadership.
//!
//! Raft itself waits for silence. These rules only start elections earlier, so they cannot make one unsafe.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::local::Local;
use super::raft::Consensus;
use super::status::INTERVAL;
use super::wire::{NodeId, Role, Status};

/// The voters campaign in turn, this far apart, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(15);
/// How long they keep doing so, before they leave it to Raft's timeouts.
const CAMPAIGN_TIME: Duration = Duration::from_millis(500);
/// How long a candidate that has raised the term is given to win.
const ELECTION_TIME: Duration = Duration::from_millis(150);
const TRANSFER_TIME: Duration = Duration::from_secs(1);

/// Starts an election whenever the leader is known to have gone. It never returns.
pub(super) async fn replace_gone_leaders(
    local: &Local,
    consensus: &Consensus,
) -> std::convert::Infallible {
    let mut changes = local.peers.subscribe();
    let mut replaced = None;
    loop {
        let view = consensus.view();
        let has_gone = |&leader: &NodeId| {
            let name = view
                .members
                .nodes
                .get(&leader)
                .map_or("", |node| &node.name);
            local.peers.borrow().has_gone(name, leader, view.term)
        };
        let gone = view.leader.filter(has_gone);
        // A node that has just started may know of no leader at all.
        if (gone.is_some() || view.leader.is_none() && replaced.is_none())
            && replaced != Some(view.term)
        {
            replaced = Some(view.term);
            consensus.forget_leader(view.term).await;
            let others = view.members.voters.iter().filter(|id| Some(**id) != gone);
            let turns = others.clone().count() as u32;
            let turn = others.filter(|id| **id < local.id).count() as u32;
            _ = timeout(CAMPAIGN_TIME, campaign(consensus, view.term, turn, turns)).await;
        }
        _ = timeout(INTERVAL, changes.changed()).await;
    }
}

async fn campaign(consensus: &Consensus, old_term: u64, turn: u32, turns: u32) {
    let mut term = old_term;
    sleep(TURN * turn + Duration::from_millis(1)).await;
    loop {
        let view = consensus.view();
        if view.term > old_term && view.leader.is_some() || view.role == Role::Leader {
            return;
        }
        if std::mem::replace(&mut term, view.term) != view.term {
            sleep(ELECTION_TIME + TURN * turn).await;
            continue;
        }
        consensus.campaign().await;
        sleep(TURN * turns.max(2)).await;
    }
}

/// The reachable voter that `suits`, with the longest log. It is given that voter's last synced index.
pub(super) fn successor(
    local: &Local,
    consensus: &Consensus,
    suits: impl Fn(&Status, u64) -> bool,
) -> Option<NodeId> {
    let view = consensus.view();
    let peers = local.peers.borrow();
    let candidates = view.members.voters.iter().filter_map(|&id| {
        let (status, matched) = (peers.with_id(id)?, *view.matched.get(&id)?);
        suits(status, matched).then_some((status.unfit.is_none(), matched, id))
    });
    candidates.max().map(|(.., id)| id)
}

/// Waits until the successor has won, or for a second.
pub(super) async fn transfer(consensus: &Consensus, successor: NodeId) {
    let deadline = Instant::now() + TRANSFER_TIME;
    consensus.transfer(successor).await;
    while consensus.view().leader != Some(successor) && Instant::now() < deadline {
        sleep(Duration::from_millis(5)).await;
    }
}
