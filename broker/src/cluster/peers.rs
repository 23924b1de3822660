//! What a node has last heard from each of the others, and what follows from that.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::roster::Roster;
use super::wire::{EntryId, NodeId, Role, Status};

/// A peer whose last status is older than this counts as unreachable.
pub(super) const SILENCE: Duration = Duration::from_secs(1);
/// Two clocks differ if they have been this far apart in `SKEWED_STATUSES` statuses in a row.
const MAX_SKEW_MS: u64 = 2000;
const SKEWED_STATUSES: u32 = 5;

#[derive(Default)]
struct Peer {
    status: Option<(Status, Instant)>,
    /// Where it has last answered, with any host name resolved.
    address: Option<String>,
    /// Which run of it has answered there, and whether that link lasts.
    run: Option<u64>,
    is_linked: bool,
    /// Another run of it has dialled this node since, so it may listen elsewhere.
    has_restarted: bool,
    /// Why it could last not be reached.
    problem: Option<String>,
    /// Its machine has refused a connection, so its process has ended.
    is_down: bool,
    /// How far its clock is ahead of this node's.
    skew_ms: i64,
    skewed_statuses: u32,
}

/// The other nodes of the roster, by name.
pub(super) struct Peers {
    own_name: String,
    roster: Roster,
    all: BTreeMap<String, Peer>,
}

impl Peers {
    pub(super) fn new(own_name: &str, roster: Roster) -> Self {
        let mut peers = Self {
            own_name: own_name.to_owned(),
            roster,
            all: BTreeMap::new(),
        };
        peers.change_roster(|_| true);
        peers
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }

    /// `change` returns whether it has changed anything, and so does this.
    pub(super) fn change_roster(&mut self, change: impl FnOnce(&mut Roster) -> bool) -> bool {
        if !change(&mut self.roster) {
            return false;
        }
        let others = self
            .roster
            .names()
            .into_iter()
            .filter(|name| *name != self.own_name);
        let entries = others.map(|name| {
            self.all
                .remove_entry(&name)
                .unwrap_or((name, Peer::default()))
        });
        self.all = entries.collect();
        true
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.all.keys().cloned().collect()
    }

    fn update(&mut self, name: &str, change: impl FnOnce(&mut Peer)) {
        self.all.get_mut(name).map(change);
    }

    /// Notes that a peer has answered at this address, and is about to send its statuses.
    pub(super) fn link(&mut self, name: &str, address: &str, run: u64) {
        self.update(name, |peer| {
            peer.address = Some(address.to_owned());
            peer.run = Some(run);
            (peer.is_linked, peer.has_restarted) = (true, false);
            peer.problem = None;
        });
    }

    pub(super) fn unlink(&mut self, name: &str) {
        self.update(name, |peer| peer.is_linked = false);
    }

    /// Notes that a run of a peer has dialled this node. Returns whether that is news.
    pub(super) fn greet(&mut self, name: &str, run: u64) -> bool {
        let is_news = |peer: &&mut Peer| peer.run != Some(run) && !peer.has_restarted;
        let peer = self.all.get_mut(name).filter(is_news);
        peer.map(|peer| (peer.has_restarted, peer.is_down, peer.status) = (true, false, None))
            .is_some()
    }

    pub(super) fn record(&mut self, name: &str, status: Status, clock_ms: u64) {
        self.update(name, |peer| {
            peer.skew_ms = status.clock_ms.wrapping_sub(clock_ms).cast_signed();
            peer.skewed_statuses = if peer.skew_ms.unsigned_abs() > MAX_SKEW_MS {
                peer.skewed_statuses.saturating_add(1)
            } else {
                0
            };
            peer.status = Some((status, Instant::now()));
            peer.is_down = false;
        });
    }

    pub(super) fn mark_down(&mut self, name: &str) {
        self.update(name, |peer| peer.is_down = !peer.has_restarted);
    }

    pub(super) fn set_problem(&mut self, name: &str, problem: &str) {
        self.update(name, |peer| peer.problem = Some(problem.to_owned()));
    }

    pub(super) fn problem(&self, name: &str) -> Option<&str> {
        self.all.get(name)?.problem.as_deref()
    }

    /// Where a peer has last answered.
    pub(super) fn address(&self, name: &str) -> Option<&str> {
        self.all.get(name)?.address.as_deref()
    }

    /// The run of a peer that this node is linked to.
    pub(super) fn run(&self, name: &str) -> Option<u64> {
        self.all.get(name).filter(|peer| peer.is_linked)?.run
    }

    pub(super) fn skew_ms(&self, name: &str) -> i64 {
        self.all.get(name).map_or(0, |peer| peer.skew_ms)
    }

    /// The peers that are reachable now.
    pub(super) fn heard(&self) -> impl Iterator<Item = (&str, &Status)> {
        self.all.iter().filter_map(|(name, peer)| {
            let (status, heard) = peer.status.as_ref()?;
            (!peer.is_down && heard.elapsed() < SILENCE).then_some((&name[..], status))
        })
    }

    pub(super) fn status(&self, name: &str) -> Option<&Status> {
        self.heard()
            .find_map(|(other, status)| (other == name).then_some(status))
    }

    /// The voters that are not reachable now.
    pub(super) fn unheard(&self) -> Vec<&str> {
        let names = self.all.keys().map(String::as_str);
        names
            .filter(|name| self.roster.is_voter(name) && self.status(name).is_none())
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
        self.all.get(name).is_some_and(|peer| {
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
        let members = self.roster.members();
        let skewed = self.heard().filter(|(name, status)| {
            members.is_voter(status.id) && self.all[*name].skewed_statuses >= SKEWED_STATUSES
        });
        skewed.count() >= members.majority()
    }

    /// The most disk space that enough voters have to make a majority with this node.
    pub(super) fn majority_room(&self) -> u64 {
        let members = self.roster.members();
        let statuses = members.voters.iter().filter_map(|&id| self.with_id(id));
        let mut rooms: Vec<_> = statuses.map(|status| status.room_bytes).collect();
        rooms.sort_unstable();
        // If too few are reachable, the lease ends the term.
        let needed = rooms.len().checked_sub(members.majority() - 1);
        needed
            .and_then(|index| rooms.get(index).copied())
            .unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_says_nothing_of_a_run_that_has_started_at_another_address() {
        let names = ["a", "b"].map(|name| (name.to_owned(), String::new()));
        let mut peers = Peers::new("a", Roster::new(names.into(), Default::default()));
        let is_gone_after_refusal = |peers: &mut Peers, run| {
            peers.greet("b", run);
            peers.mark_down("b");
            peers.has_gone("b", 1, 1)
        };
        peers.link("b", "old", 1);
        assert!(is_gone_after_refusal(&mut peers, 1));
        assert!(!is_gone_after_refusal(&mut peers, 2));
        peers.link("b", "new", 2);
        assert!(is_gone_after_refusal(&mut peers, 2));
    }
}
