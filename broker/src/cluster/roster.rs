//! Which nodes make up the cluster, and where they listen, as far as this node knows.
//!
//! The `peers` setting says so only until the node knows the cluster's members. It learns them from its
//! log, and from any peer that has the cluster's data, so a node that was away finds a leader that has
//! joined since.

use std::collections::BTreeMap;

use super::wire::Members;

pub(super) struct Roster {
    /// The `peers` setting.
    configured: BTreeMap<String, String>,
    committed: Members,
    /// As of the last entry of this node's log, which may not be committed.
    logged: Members,
}

impl Roster {
    pub(super) fn new(configured: BTreeMap<String, String>, committed: Members) -> Self {
        Self {
            configured,
            committed,
            logged: Members::default(),
        }
    }

    pub(super) fn configured(&self) -> &BTreeMap<String, String> {
        &self.configured
    }

    pub(super) fn committed(&self) -> &Members {
        &self.committed
    }

    /// The newest members; none while the node knows of no cluster.
    pub(super) fn members(&self) -> &Members {
        if self.logged.entry > self.committed.entry {
            &self.logged
        } else {
            &self.committed
        }
    }

    /// Returns whether these members are news. Only an empty node may be given those of another cluster.
    pub(super) fn set_committed(&mut self, members: &Members) -> bool {
        let is_news = members.cluster != 0
            && (members.cluster != self.committed.cluster || members.entry > self.committed.entry);
        if is_news {
            self.committed = members.clone();
        }
        is_news
    }

    /// Returns whether they have changed.
    pub(super) fn set_logged(&mut self, members: Members) -> bool {
        std::mem::replace(&mut self.logged, members) != self.logged
    }

    /// This node's name is among them, unless it is no member.
    pub(super) fn names(&self) -> Vec<String> {
        match self.members().names() {
            names if names.is_empty() => self.configured.keys().cloned().collect(),
            names => names.into_iter().map(str::to_owned).collect(),
        }
    }

    /// Where a node may listen: at the address that the members have for it, or at that in `peers`.
    pub(super) fn addresses_of(&self, name: &str) -> Vec<String> {
        let stored = self.members().newest(name).map(|(_, node)| &node.address);
        let mut addresses: Vec<_> = stored
            .into_iter()
            .chain(self.configured.get(name))
            .cloned()
            .collect();
        addresses.dedup();
        addresses
    }

    /// Every node counts as a voter while there are no members.
    pub(super) fn is_voter(&self, name: &str) -> bool {
        let members = self.members();
        members.nodes.is_empty() || members.ids_of(name).any(|id| members.is_voter(id))
    }
}
