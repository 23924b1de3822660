//! What a node keeps in the store's vote files: its Raft id, its vote, and its counters.
//!
//! Raft is unsafe if a node forgets what it has acknowledged, as one does that is started from an old
//! copy of its directory. So each node counts up, durably, for each peer, and the peer remembers the
//! highest count. A node that hears of a higher count than its own is such a copy.

use std::collections::BTreeMap;

use mq_storage::replication::{Log, Vote};
use parking_lot::Mutex;
use prost::Message;

use super::wire::{Ballot, Counter, EntryId, NodeId};
use crate::Error;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Identity {
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub ballot: Option<Ballot>,
    /// The store has data from before the node was given peers, and the node has not founded a cluster.
    #[prost(bool, tag = "4")]
    pub has_own_data: bool,
    /// The entry with which this node founded its cluster, if it did. Earlier entries need not add up
    /// to the node's state, so other nodes start from a snapshot.
    #[prost(message, required, tag = "5")]
    pub founding_entry: EntryId,
    /// By the peer's name.
    #[prost(btree_map = "string, message", tag = "6")]
    pub counters: BTreeMap<String, Counters>,
    /// A torn write may have cost entries that the node had acknowledged.
    #[prost(bool, tag = "7")]
    pub may_lack_entries: bool,
    /// The highest count for any peer that has left. A peer that is new, or back, starts from it.
    #[prost(uint64, tag = "8")]
    pub first_count: u64,
    /// The cluster that the node's data was recovered from, until the node has founded the new one.
    #[prost(fixed64, tag = "9")]
    pub recovered_from: u64,
    /// The node's cluster has been replaced by a recovered one, so the node must never serve again.
    #[prost(bool, tag = "10")]
    pub is_fenced: bool,
}

impl Identity {
    /// `None` if the node never had one, or a repair has cleared it.
    pub(super) fn of(vote: &Vote) -> Result<Option<Self>, Error> {
        let unknown = |_| Error::Cluster("the node's identity is in an unknown format".into());
        let data = Some(&vote.data[..]).filter(|data| !data.is_empty());
        data.map(Self::decode).transpose().map_err(unknown)
    }

    pub(super) fn to_vote(&self) -> Vote {
        Vote {
            term: self.ballot.map_or(0, |ballot| ballot.term),
            data: self.encode_to_vec(),
            had_torn_write: false,
        }
    }

    /// Forgets the counters of all but these peers, since the vote has a limited size.
    pub(super) fn keep_counters(&mut self, peers: &[String]) {
        for (_, left) in self
            .counters
            .extract_if(.., |name, _| !peers.contains(name))
        {
            self.first_count = self.first_count.max(left.own);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Counters {
    /// How far this node has counted for the peer.
    #[prost(uint64, tag = "1")]
    pub own: u64,
    /// How far the peer has counted for this node.
    #[prost(message, required, tag = "2")]
    pub seen: Counter,
}

/// An identity that changes only once the change is durable.
pub(super) struct IdentityFile {
    log: Log,
    saved: Mutex<Identity>,
    /// Held during a save, so that readers never wait for the disk.
    saving: Mutex<()>,
}

impl IdentityFile {
    /// `None` if a repair has cleared the identity. A store that never had one gets `new`. It blocks.
    pub(super) fn open(log: Log, new: Identity) -> Result<Option<Self>, Error> {
        let vote = log.vote()?;
        let mut identity = match Identity::of(&vote)? {
            // Data that has founded no cluster yet may start under any name.
            Some(old) if old.has_own_data => Identity {
                id: if old.name == new.name { old.id } else { new.id },
                name: new.name,
                ..old
            },
            Some(old) => old,
            None if vote.term == 0 => new,
            None => return Ok(None),
        };
        identity.may_lack_entries |= vote.had_torn_write && vote.term > 0;
        let file = Self {
            log,
            saved: Mutex::new(identity),
            saving: Mutex::default(),
        };
        file.update(|_| {})?;
        Ok(Some(file))
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Identity) -> T) -> T {
        look(&self.saved.lock())
    }

    pub(super) fn counters(&self, peer: &str) -> Counters {
        self.read(|identity| {
            let first = Counters {
                own: identity.first_count,
                ..Counters::default()
            };
            identity.counters.get(peer).copied().unwrap_or(first)
        })
    }

    /// It blocks.
    pub(super) fn update(&self, change: impl FnOnce(&mut Identity)) -> mq_storage::Result<()> {
        let _saving = self.saving.lock();
        let mut identity = self.read(Identity::clone);
        change(&mut identity);
        self.log.save_vote(identity.to_vote())?;
        *self.saved.lock() = identity;
        Ok(())
    }
}
