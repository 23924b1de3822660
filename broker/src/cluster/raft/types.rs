//! openraft's types, and their conversions from and to our own encodings.
//!
//! An entry's index is its commit number. The first is 1, so every log starts after a purged entry 0.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use mq_storage::CommitNumber;
use mq_storage::replication::Batch;
use openraft::impls::OneshotResponder;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};
use prost::Message;

use crate::catalog;
use crate::cluster::link::malformed;
use crate::cluster::local::Local;
use crate::cluster::wire::{Ballot, EntryId, Member, Members, NodeId};

openraft::declare_raft_types!(
    pub(in crate::cluster) Types:
        D = Proposal,
        R = (),
        NodeId = NodeId,
        Node = Member,
        LeaderId = LeaderId<u64, NodeId>,
        Responder<T> = OneshotResponder<Self, T>,
);

pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type StoredMembership = StoredMembershipOf<Types>;

/// Learns which index each of its batches gets, before the store can apply it.
pub(in crate::cluster) trait Proposer: Send + Sync {
    fn appended(&self, index: CommitNumber, batch: &Batch);
}

/// A share of the memory that a follower has for entries that are not synced yet.
pub(super) type Memory = Arc<tokio::sync::OwnedSemaphorePermit>;

#[derive(Clone)]
pub(in crate::cluster) struct Proposal {
    pub batch: Arc<Batch>,
    /// Only until the leader has appended the batch.
    pub proposer: Option<Arc<dyn Proposer>>,
    /// Only until a follower has synced the batch.
    pub memory: Option<Memory>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.batch.encoded_bytes())
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self {
            term: id.leader_id.term,
            index: id.index,
        }
    }
}

impl From<EntryId> for LogId {
    fn from(id: EntryId) -> Self {
        Self::new(id.term.into(), id.index)
    }
}

pub(super) fn log_id(id: mq_storage::LogId) -> LogId {
    EntryId::from(id).into()
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            node: vote.leader_id.voted_for,
            is_committed: vote.committed,
        }
    }
}

impl From<Ballot> for Vote {
    fn from(ballot: Ballot) -> Self {
        Self {
            committed: ballot.is_committed,
            ..Self::new(ballot.term, ballot.node)
        }
    }
}

impl Members {
    /// The same cluster with other members.
    pub(super) fn with(
        self,
        entry: Option<LogId>,
        membership: &Membership<NodeId, Member>,
    ) -> Self {
        let mut configs = membership.get_joint_config().iter().rev();
        let mut next = || configs.next().into_iter().flatten().copied().collect();
        Self {
            entry: entry.map(Into::into),
            nodes: membership
                .nodes()
                .map(|(id, node)| (*id, node.clone()))
                .collect(),
            voters: next(),
            outgoing_voters: next(),
            ..self
        }
    }

    /// The members that an attachment names, if it names any.
    pub(super) fn in_attachment(attachment: &[u8]) -> io::Result<Option<Self>> {
        let stored = catalog::members_in(attachment);
        stored
            .map(|bytes| Self::decode(&bytes[..]).map_err(malformed))
            .transpose()
    }

    pub(super) fn to_membership(&self) -> io::Result<StoredMembership> {
        let configs = [&self.outgoing_voters, &self.voters]
            .into_iter()
            .filter(|ids| !ids.is_empty());
        let configs = configs
            .map(|ids| BTreeSet::from_iter(ids.iter().copied()))
            .collect();
        let membership = Membership::new(configs, self.nodes.clone()).map_err(malformed)?;
        Ok(StoredMembership::new(
            self.entry.map(Into::into),
            membership,
        ))
    }
}

pub(super) fn to_entry(id: EntryId, batch: Batch, memory: Option<Memory>) -> io::Result<Entry> {
    let payload = match Members::in_attachment(batch.attachment())? {
        Some(members) => EntryPayload::Membership(members.to_membership()?.membership().clone()),
        None => EntryPayload::Normal(Proposal {
            batch: batch.into(),
            proposer: None,
            memory,
        }),
    };
    Ok(Entry {
        log_id: id.into(),
        payload,
    })
}

pub(super) fn to_batch(entry: &Entry, local: &Local) -> Arc<Batch> {
    match &entry.payload {
        EntryPayload::Blank => Arc::default(),
        EntryPayload::Normal(proposal) => proposal.batch.clone(),
        EntryPayload::Membership(membership) => {
            let members = local.members().with(Some(entry.log_id), membership);
            Batch::from_attachment(catalog::members_record(members.encode_to_vec())).into()
        }
    }
}
