//! The messages that nodes exchange, and the stored form of the membership, all in protobuf.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use mq_storage::{CommitNumber, LogId};
use prost::{Enumeration, Message};

/// The versions that this release speaks. One version covers these messages, and the formats of the
/// batches and snapshots that they carry.
pub(super) const VERSIONS: Versions = Versions {
    oldest: 1,
    newest: 1,
};

/// A range of versions of the cluster's protocol.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Versions {
    #[prost(uint32, tag = "1")]
    pub oldest: u32,
    #[prost(uint32, tag = "2")]
    pub newest: u32,
}

/// A Raft id. A node draws a new one whenever it may have forgotten what it has acknowledged.
pub(super) type NodeId = u64;

/// The first message on a link, in both directions.
#[derive(Message)]
pub(super) struct Hello {
    #[prost(message, required, tag = "1")]
    pub versions: Versions,
    /// 0 while the sender belongs to no cluster.
    #[prost(fixed64, tag = "2")]
    pub cluster: u64,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(fixed64, tag = "4")]
    pub id: NodeId,
    /// The name that the sender expects at the other end.
    #[prost(string, tag = "5")]
    pub to: String,
    /// What the sender remembers of the node at the other end.
    #[prost(message, required, tag = "6")]
    pub seen: Counter,
    #[prost(enumeration = "Purpose", tag = "7")]
    pub purpose: i32,
    #[prost(message, optional, tag = "8")]
    pub client: Option<Preamble>,
    /// In an answer: why the link is refused.
    #[prost(string, optional, tag = "9")]
    pub refusal: Option<String>,
    /// A random number that tells this run of the sender from any other.
    #[prost(fixed64, tag = "10")]
    pub run: u64,
    /// The newest committed members that the sender knows; none while it has no cluster's data.
    #[prost(message, required, tag = "11")]
    pub members: Members,
}

/// What a link carries after the two [`Hello`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Purpose {
    /// The node that was dialled sends each [`Status`], which is answered by an empty message.
    Status = 0,
    /// Each [`Append`] is answered by a [`Reply`].
    Append = 1,
    /// One [`Election`] is answered by a [`Reply`].
    Election = 2,
    /// [`Chunk`]s, and one [`Reply`].
    Snapshot = 3,
    /// Each [`Fetch`] is answered by [`Copies`].
    Fetch = 4,
    /// The bytes of one client connection.
    Relay = 5,
    /// One [`Order`] is answered by an [`Outcome`].
    Order = 6,
}

/// How far a node has counted for one peer; see [`identity`](super::identity).
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Counter {
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}

/// A client that a follower relays.
#[derive(Clone, Message)]
pub(super) struct Preamble {
    /// The term in which the follower takes the receiver to lead.
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(string, tag = "2")]
    pub protocol: String,
    #[prost(string, tag = "3")]
    pub remote: String,
    #[prost(string, tag = "4")]
    pub local: String,
    /// The user whom its certificate names.
    #[prost(string, optional, tag = "5")]
    pub certified: Option<String>,
}

/// The term and index of an entry. Ids compare as logs do in an election.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(super) struct EntryId {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub index: u64,
}

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self {
            term: id.term,
            index: id.index.get(),
        }
    }
}

impl From<EntryId> for LogId {
    fn from(id: EntryId) -> Self {
        Self {
            term: id.term,
            index: CommitNumber::new(id.index),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum Role {
    Follower = 0,
    Candidate = 1,
    Leader = 2,
    /// The leader, once its core serves clients.
    Serving = 3,
}

/// What each node tells each other node, ten times a second.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Status {
    #[prost(fixed64, tag = "1")]
    pub id: NodeId,
    #[prost(fixed64, tag = "2")]
    pub cluster: u64,
    /// The names in its `--peers`.
    #[prost(string, repeated, tag = "3")]
    pub names: Vec<String>,
    /// It has data from before it was given peers.
    #[prost(bool, tag = "4")]
    pub has_own_data: bool,
    /// It has set a cluster's data aside, and waits for a new copy.
    #[prost(bool, tag = "5")]
    pub is_rebuilding: bool,
    #[prost(uint64, tag = "6")]
    pub term: u64,
    #[prost(enumeration = "Role", tag = "7")]
    pub role: i32,
    #[prost(message, required, tag = "8")]
    pub last: EntryId,
    /// The disk space that new records may use.
    #[prost(uint64, tag = "9")]
    pub room_bytes: u64,
    /// Why its clock or its disk speaks against it as a leader.
    #[prost(string, optional, tag = "10")]
    pub unfit: Option<String>,
    /// The digest of its store when that was last idle, and the entry that it had applied then.
    #[prost(fixed64, tag = "11")]
    pub digest: u64,
    #[prost(uint64, tag = "12")]
    pub digest_index: u64,
    #[prost(uint64, tag = "13")]
    pub clock_ms: u64,
    /// How far it has counted for the receiver.
    #[prost(uint64, tag = "14")]
    pub counter: u64,
    /// The logins that it has verified, if they have changed since its last status.
    #[prost(bytes = "vec", tag = "15")]
    pub logins: Vec<u8>,
    /// Its log names it as a voter, or it has yet to find out.
    #[prost(bool, tag = "16")]
    pub is_voter: bool,
    /// As in [`Hello`].
    #[prost(message, required, tag = "17")]
    pub members: Members,
    #[prost(message, required, tag = "18")]
    pub versions: Versions,
    #[prost(string, tag = "19")]
    pub release: String,
    #[prost(uint64, tag = "20")]
    pub uptime_ms: u64,
    #[prost(uint64, tag = "21")]
    pub disk_free_bytes: u64,
    /// How many entries it lacks of those that the leader has last reported.
    #[prost(uint64, tag = "22")]
    pub lag_entries: u64,
    /// It has the cluster's data, and lacks no entry that the leader has had for long.
    #[prost(bool, tag = "23")]
    pub is_caught_up: bool,
    /// The snapshot that it is receiving.
    #[prost(message, optional, tag = "24")]
    pub snapshot: Option<Progress>,
}

#[derive(Clone, Copy, PartialEq, Message, serde::Serialize)]
pub(crate) struct Progress {
    #[prost(uint64, tag = "1")]
    pub received_bytes: u64,
    #[prost(uint64, tag = "2")]
    pub total_bytes: u64,
}

/// An operator's change to the cluster, which the leader carries out.
#[derive(Clone, Message)]
pub(super) struct Order {
    #[prost(enumeration = "Action", tag = "1")]
    pub action: i32,
    /// The node. A transfer may leave it empty.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The address of a node that is added.
    #[prost(string, tag = "3")]
    pub address: String,
    /// Who has asked, and the hash that their password has matched on the node that was asked.
    #[prost(string, tag = "4")]
    pub user: String,
    #[prost(string, tag = "5")]
    pub password_hash: String,
    /// An earlier attempt may have taken effect.
    #[prost(bool, tag = "6")]
    pub is_repeated: bool,
    /// The user has a token, which the node that was asked has verified.
    #[prost(bool, tag = "7")]
    pub has_token: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Action {
    Add = 0,
    Remove = 1,
    Transfer = 2,
}

/// Neither field is set if the order has been carried out.
#[derive(Message)]
pub(super) struct Outcome {
    #[prost(string, optional, tag = "1")]
    pub refusal: Option<String>,
    /// Why the order has to be given again, to whoever leads then.
    #[prost(string, optional, tag = "2")]
    pub obstacle: Option<String>,
}

/// A Raft vote: for whom in which term, and whether a majority has granted it.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Ballot {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(fixed64, tag = "2")]
    pub node: NodeId,
    #[prost(bool, tag = "3")]
    pub is_committed: bool,
}

/// Raft's AppendEntries. The encoded batches follow the message.
#[derive(Message)]
pub(super) struct Append {
    #[prost(message, required, tag = "1")]
    pub ballot: Ballot,
    #[prost(message, optional, tag = "2")]
    pub previous: Option<EntryId>,
    #[prost(message, optional, tag = "3")]
    pub committed: Option<EntryId>,
    /// The term and the encoded size of each entry. Their indexes follow that of `previous`.
    #[prost(uint64, repeated, tag = "4")]
    pub terms: Vec<u64>,
    #[prost(uint32, repeated, tag = "5")]
    pub lengths: Vec<u32>,
    /// The oldest entry that some follower needs.
    #[prost(uint64, tag = "6")]
    pub retain_from: u64,
}

/// A request for a vote or a pre-vote, or a transfer of leadership.
#[derive(Message)]
pub(super) struct Election {
    #[prost(message, required, tag = "1")]
    pub ballot: Ballot,
    #[prost(message, optional, tag = "2")]
    pub last: Option<EntryId>,
    #[prost(bool, tag = "3")]
    pub is_pre_vote: bool,
    /// The leader that has asked the candidate to take over.
    #[prost(message, optional, tag = "4")]
    pub transferred_from: Option<Ballot>,
    /// Set in a transfer: the node that is to take over.
    #[prost(fixed64, optional, tag = "5")]
    pub successor: Option<NodeId>,
}

#[derive(Message)]
pub(super) struct Reply {
    #[prost(bool, tag = "1")]
    pub is_accepted: bool,
    /// The receiver's vote. An append's reply has it only if it is the higher one.
    #[prost(message, optional, tag = "2")]
    pub ballot: Option<Ballot>,
    /// The last entry that matches, the entry that conflicts, or a voter's last entry.
    #[prost(message, optional, tag = "3")]
    pub entry: Option<EntryId>,
    /// Why a snapshot could not be stored, and whether its bytes were at fault.
    #[prost(string, tag = "4")]
    pub problem: String,
    #[prost(bool, tag = "5")]
    pub is_damaged: bool,
}

/// A part of a snapshot, whose bytes follow the message. The last is empty.
#[derive(Message)]
pub(super) struct Chunk {
    #[prost(message, required, tag = "1")]
    pub ballot: Ballot,
    #[prost(uint32, tag = "2")]
    pub length: u32,
    /// The snapshot holds damaged records that no node has intact.
    #[prost(bool, tag = "3")]
    pub has_lost_records: bool,
}

/// Asks for the intact records of a lane, from a position on.
#[derive(Message)]
pub(super) struct Fetch {
    #[prost(uint64, tag = "1")]
    pub queue: u64,
    #[prost(uint32, tag = "2")]
    pub lane: u32,
    #[prost(uint64, tag = "3")]
    pub from: u64,
}

#[derive(Message)]
pub(super) struct Copies {
    /// Unless this is set, the node has yet to get the first record.
    #[prost(bool, tag = "1")]
    pub is_known: bool,
    #[prost(message, repeated, tag = "2")]
    pub records: Vec<RecordCopy>,
}

#[derive(Message)]
pub(super) struct RecordCopy {
    #[prost(uint64, tag = "1")]
    pub position: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
}

/// The cluster's members, as the log and the catalog store them.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Members {
    /// A random number that names the cluster.
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    /// The entry that made them the members.
    #[prost(message, optional, tag = "2")]
    pub entry: Option<EntryId>,
    /// The voters and the learners. A name has two ids while a learner replaces a voter.
    #[prost(btree_map = "fixed64, message", tag = "3")]
    pub nodes: BTreeMap<NodeId, Member>,
    #[prost(fixed64, repeated, tag = "4")]
    pub voters: Vec<NodeId>,
    /// During a change of voters: the previous ones, of which a majority is needed too.
    #[prost(fixed64, repeated, tag = "5")]
    pub outgoing_voters: Vec<NodeId>,
    /// The cluster that this one was recovered from, whose nodes must stop; 0 if none.
    #[prost(fixed64, tag = "6")]
    pub replaces: u64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(super) struct Member {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub address: String,
    /// The version of the protocol that is in use. It is the same for all members.
    #[prost(uint32, tag = "3")]
    pub version: u32,
}

impl Members {
    /// 0 if there are no members.
    pub(super) fn version(&self) -> u32 {
        self.nodes.values().next().map_or(0, |node| node.version)
    }

    pub(super) fn is_voter(&self, id: NodeId) -> bool {
        self.voters.contains(&id) || self.outgoing_voters.contains(&id)
    }

    pub(super) fn ids_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = NodeId> + 'a {
        let named = self.nodes.iter().filter(move |(_, node)| node.name == name);
        named.map(|(id, _)| *id)
    }

    /// The newer of a name's ids, which is the learner if there is one.
    pub(super) fn newest(&self, name: &str) -> Option<(NodeId, &Member)> {
        let id = self.ids_of(name).min_by_key(|id| self.is_voter(*id))?;
        Some((id, &self.nodes[&id]))
    }

    pub(super) fn names(&self) -> BTreeSet<&str> {
        self.nodes.values().map(|node| &node.name[..]).collect()
    }

    /// How many voters are a majority.
    pub(super) fn majority(&self) -> usize {
        self.voters.len() / 2 + 1
    }
}
