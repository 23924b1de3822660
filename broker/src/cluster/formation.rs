//! Founds the cluster, once.
//!
//! A cluster is founded only when every node is there, none has ever belonged to a cluster, and at most
//! one has data. Two nodes that have lost their disks can therefore never start a second one. The
//! founder is the node with the data, or else the first by name. The others get its state as a snapshot.

use mq_storage::replication::{Batch, Entry};
use prost::Message;

use super::local::Local;
use super::peers::Peers;
use super::wire::{Ballot, EntryId, Members, Status};
use crate::{Error, catalog};

pub(super) enum Decision {
    /// Start Raft.
    Join,
    Found(Members),
    /// The node's data is a backup of the running cluster.
    Rebuild,
    Wait(String),
}

/// What a node that belongs to no cluster does.
pub(super) fn decide(local: &Local, own: &Status, peers: &Peers) -> Decision {
    if let Some((name, member)) = peers.heard().find(|(_, status)| status.cluster != 0) {
        return if !own.has_own_data {
            Decision::Join
        } else if local.members().cluster == member.cluster {
            Decision::Rebuild
        } else {
            Decision::Wait(format!(
                "this node has data of its own, and node {name} is in a cluster already; move the data away to join"
            ))
        };
    }
    let unheard = peers.unheard();
    if !unheard.is_empty() {
        return Decision::Wait(format!(
            "this node has no cluster's data, and waits for {}",
            unheard.join(", ")
        ));
    }
    let mut all: Vec<_> = peers.heard().chain([(&local.name[..], own)]).collect();
    all.sort_by_key(|(name, status)| (!status.has_own_data, *name));
    let find = |has: fn(&Status, &Status) -> bool| all.iter().find(|(_, status)| has(status, own));
    if let Some((name, _)) = find(|status, own| status.names != own.names) {
        return Decision::Wait(format!("node {name} has other names in --peers"));
    }
    if let Some((name, _)) = find(|status, _| status.is_rebuilding) {
        return Decision::Wait(format!(
            "no node has the cluster's data; node {name} has set its damaged copy aside"
        ));
    }
    match all[..] {
        [(first, _), (second, status), ..] if status.has_own_data => Decision::Wait(format!(
            "nodes {first} and {second} both have data, and only one may"
        )),
        [(founder, _), ..] if founder != local.name => {
            Decision::Wait(format!("node {founder} is founding the cluster"))
        }
        _ => Decision::Found(Members {
            cluster: local.platform.random_id(),
            names: all
                .iter()
                .map(|(name, status)| (status.id, (*name).to_owned()))
                .collect(),
            voters: all.iter().map(|(_, status)| status.id).collect(),
            ..Members::default()
        }),
    }
}

/// Commits the first membership, without an election. It blocks. After a crash it is simply done again.
pub(super) fn found(local: &Local, mut members: Members) -> Result<(), Error> {
    // No other node could ever get a copy of damaged data.
    local.log.suspect_all();
    if local.log.next_damage()?.is_some() {
        let path = local.replica.store.path().display();
        return Err(Error::Cluster(format!(
            "a cluster cannot be founded on damaged data; run `mq-fsck repair {path}`"
        )));
    }
    let applied = local.log.bounds().applied;
    local.log.truncate(applied.index)?;
    let id = EntryId {
        term: applied.term,
        index: applied.index.get() + 1,
    };
    local.identity.update(|identity| {
        identity.has_own_data = true;
        identity.founding_entry = id;
        // The backup of an earlier cluster ends in one of that cluster's terms.
        identity.ballot = Some(Ballot {
            term: id.term,
            node: local.id,
            is_committed: false,
        });
    })?;
    members.entry = Some(id);
    let batch = Batch::from_attachment(catalog::members_record(members.encode_to_vec()));
    let entry = Entry {
        id: id.into(),
        batch,
    };
    let index = entry.id.index;
    local.log.append(entry)?;
    local.log.commit(index)?;
    local.replica.store.checkpoint()?;
    local.set_members(members);
    Ok(local
        .identity
        .update(|identity| identity.has_own_data = false)?)
}
