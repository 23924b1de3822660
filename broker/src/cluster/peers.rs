//! What a node has last heard from each of the others, and what follows from that.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::wire::{EntryId, NodeId, Role, Status};

/// A peer whose last status is older than this counts as unreachable.
const SILENCE: Duration = Duration::from_secs(1);
/// Two clocks differ if they have been this far apart in `SKEWED_STATUSES` statuses in a row.
const MAX_SKEW_MS: u64 = 2000;
const SKEWED_STATUSES: u32 = 5;

#[derive(Default)]
struct Peer {
    status: Option<(Status, Instant)>,
    /// Counts the peer's links, so that a late status on an old one is ignored.
    link: u64,
    /// Its machine has refused a connection, so its process has ended.
    is_down: bool,
    skewed_statuses: u32,
}

/// The other nodes, by name.
pub(super) struct Peers(BTreeMap<String, Peer>);

impl Peers {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        Self(names.map(|name| (name, Peer::default())).collect())
    }

    /// How many nodes are a majority, this one included.
    pub(super) fn majority(&self) -> usize {
        self.0.len().div_ceil(2) + 1
    }

    /// Returns the number for [`record`](Self::record).
    pub(super) fn add_link(&mut self, name: &str) -> u64 {
        let peer = self.0.entry(name.to_owned()).or_default();
        peer.link += 1;
        peer.link
    }

    /// Returns false if the peer has a newer link.
    pub(super) fn record(&mut self, name: &str, link: u64, status: Status, clock_ms: u64) -> bool {
        let Some(peer) = self.0.get_mut(name).filter(|peer| peer.link == link) else {
            return false;
        };
        let is_skewed = status.clock_ms.abs_diff(clock_ms) > MAX_SKEW_MS;
        peer.skewed_statuses = if is_skewed {
            peer.skewed_statuses.saturating_add(1)
        } else {
            0
        };
        peer.status = Some((status, Instant::now()));
        peer.is_down = false;
        true
    }

    pub(super) fn mark_down(&mut self, name: &str) {
        if let Some(peer) = self.0.get_mut(name) {
            peer.is_down = true;
        }
    }

    /// The peers that are reachable now.
    pub(super) fn heard(&self) -> impl Iterator<Item = (&str, &Status)> {
        self.0.iter().filter_map(|(name, peer)| {
            let (status, heard) = peer.status.as_ref()?;
            (!peer.is_down && heard.elapsed() < SILENCE).then_some((&name[..], status))
        })
    }

    pub(super) fn unheard(&self) -> Vec<&str> {
        let names = self.0.keys().map(String::as_str);
        names
            .filter(|name| self.heard().all(|(other, _)| other != *name))
            .collect()
    }

    pub(super) fn with_id(&self, id: NodeId) -> Option<&Status> {
        self.heard()
            .map(|(_, status)| status)
            .find(|status| status.id == id)
    }

    /// The peer that serves clients.
    pub(super) fn serving(&self) -> Option<(&str, &Status)> {
        let serving = self
            .heard()
            .filter(|(_, status)| status.role() == Role::Serving);
        serving.max_by_key(|(_, status)| status.term)
    }

    /// Whether the leader of `term` is known to lead no more. Silence does not prove that.
    pub(super) fn has_gone(&self, name: &str, id: NodeId, term: u64) -> bool {
        self.0.get(name).is_some_and(|peer| {
            let has_resigned = |(status, _): &(Status, _)| {
                status.id != id && status.cluster == 0
                    || status.term >= term && status.role() == Role::Follower
            };
            peer.is_down || peer.status.as_ref().is_some_and(has_resigned)
        })
    }

    /// An entry that no committed entry of another node comes after; `None` if too few are reachable
    /// to tell.
    pub(super) fn committed_at_most(&self) -> Option<EntryId> {
        let longest = || {
            self.heard()
                .filter(|(_, status)| status.is_voter)
                .map(|(_, status)| status.last)
                .max()
                .unwrap_or_default()
        };
        let of_leader = self.serving().map(|(_, status)| status.last);
        of_leader.or_else(|| self.unheard().is_empty().then(longest))
    }

    /// Whether this node's clock differs from those of a majority.
    pub(super) fn is_clock_wrong(&self) -> bool {
        let skewed = self
            .heard()
            .filter(|(name, _)| self.0[*name].skewed_statuses >= SKEWED_STATUSES);
        skewed.count() >= self.majority()
    }

    /// The most disk space that enough of these voters have to make a majority with this node.
    pub(super) fn majority_room(&self, voters: &[NodeId]) -> u64 {
        let statuses = voters.iter().filter_map(|&id| self.with_id(id));
        let mut rooms: Vec<_> = statuses.map(|status| status.room_bytes).collect();
        rooms.sort_unstable();
        // If too few are reachable, the lease ends the term.
        let needed = rooms.len().checked_sub(self.majority() - 1);
        needed
            .and_then(|index| rooms.get(index).copied())
            .unwrap_or(u64::MAX)
    }
}
