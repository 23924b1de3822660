//! What one node knows of the whole cluster, for operators.

use serde::Serialize;

use super::fitness::FULL_BYTES;
use super::local::Local;
use super::peers::Peers;
use super::wire::{Progress, Role, Status};

#[derive(Serialize)]
pub(crate) struct Report {
    /// The node that reports.
    pub node: String,
    /// The node that serves clients.
    pub leader: Option<String>,
    /// Why there is none.
    pub problem: Option<String>,
    pub term: u64,
    /// The version of the protocol that the cluster uses; 0 before it is founded.
    pub protocol_version: u32,
    pub voters: usize,
    /// How many more voters may fail. It is negative while there is no majority.
    pub tolerated_failures: i64,
    /// By name. The node that reports is among them, even if it is no member.
    pub nodes: Vec<NodeReport>,
}

#[derive(Serialize)]
pub(crate) struct NodeReport {
    pub name: String,
    pub address: String,
    pub role: &'static str,
    /// It counts towards a majority now: it is a voter that runs and has caught up.
    pub ready: bool,
    /// Why it is unreachable, or unfit to lead.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

/// What is known only of a node that is reachable.
#[derive(Serialize)]
pub(crate) struct Figures {
    pub version: String,
    pub newest_protocol_version: u32,
    pub uptime: u64,
    pub last_entry: u64,
    pub lag_entries: u64,
    pub disk_free: u64,
    pub disk_free_alarm: bool,
    /// How far its clock is ahead of that of the node that reports.
    pub clock_skew_ms: i64,
    pub rebuild: Option<Progress>,
}

impl Report {
    pub(super) fn new(local: &Local, own: &Status, leader: Result<String, String>) -> Self {
        let peers = local.peers.borrow();
        let members = peers.roster().members();
        let mut names = peers.names();
        names.push(local.name.clone());
        names.sort();
        let describe = |name: String| {
            let status = if name == local.name {
                Some(own)
            } else {
                peers.status(&name)
            };
            NodeReport::new(&peers, name, status)
        };
        let nodes: Vec<_> = names.into_iter().map(describe).collect();
        let ready = nodes.iter().filter(|node| node.ready).count();
        Self {
            node: local.name.clone(),
            problem: leader.clone().err(),
            leader: leader.ok(),
            term: own.term,
            protocol_version: members.version(),
            voters: members.voters.len(),
            tolerated_failures: ready as i64 - members.majority() as i64,
            nodes,
        }
    }

    /// The node that reports.
    pub(crate) fn own(&self) -> &NodeReport {
        let own = self.nodes.iter().find(|node| node.name == self.node);
        own.expect("a report lists its own node")
    }
}

impl NodeReport {
    fn new(peers: &Peers, name: String, status: Option<&Status>) -> Self {
        let roster = peers.roster();
        let members = roster.members();
        let is_voter = status.is_some_and(|status| members.is_voter(status.id));
        let role = match status {
            None => "unreachable",
            Some(status) if is_voter => match status.role() {
                Role::Leader | Role::Serving => "leader",
                Role::Candidate => "candidate",
                Role::Follower => "follower",
            },
            Some(status)
                if members
                    .ids_of(&name)
                    .any(|id| id == status.id || status.cluster == 0) =>
            {
                "learner"
            }
            Some(_) => "non-member",
        };
        let figures = status.map(|status| Figures {
            version: status.release.clone(),
            newest_protocol_version: status.versions.newest,
            uptime: status.uptime_ms,
            last_entry: status.last.index,
            lag_entries: status.lag_entries,
            disk_free: status.disk_free_bytes,
            disk_free_alarm: status.room_bytes < FULL_BYTES,
            clock_skew_ms: peers.skew_ms(&name),
            rebuild: status.snapshot,
        });
        let unreachable = || {
            Some(
                peers
                    .problem(&name)
                    .unwrap_or("it does not answer")
                    .to_owned(),
            )
        };
        Self {
            address: roster
                .addresses_of(&name)
                .into_iter()
                .next()
                .unwrap_or_default(),
            role,
            ready: is_voter && status.is_some_and(|status| status.is_caught_up),
            problem: status.map_or_else(unreachable, |status| status.unfit.clone()),
            figures,
            name,
        }
    }
}
