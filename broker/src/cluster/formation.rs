//! Founds the cluster, once.
//!
//! A cluster is founded only when every node is there, none has ever belonged to a cluster, and at most
//! one has data. Two nodes that have lost their disks can therefore never start a second one. The
//! founder is the node with the data, or else the first by name. The others get its state as a snapshot.
//! A survivor that `mq-fsck recover` has prepared founds a cluster of one, at once.

use std::time::Duration;

use mq_storage::replication::{Batch, Entry};
use prost::Message;

use super::local::Local;
use super::peers::Peers;
use super::wire::{Ballot, EntryId, Member, Members, Status};
use crate::{Error, catalog};

/// Empty nodes wait this long before they found a cluster. They may be members of one, whose other nodes
/// are missing from their `peers` and are about to dial them.
const FOUNDING_DELAY: Duration = Duration::from_millis(300);

/// A founder with more data than this starts as the only voter, since nothing could be confirmed until
/// another node had copied it all.
const QUICK_COPY_BYTES: u64 = 16 << 20;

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
    let replaces = local.identity.read(|identity| identity.recovered_from);
    if replaces != 0 {
        let members = first_members(local, peers, &[(&local.name, own)]);
        return Decision::Found(Members {
            replaces,
            ..members
        });
    }
    // Only an empty node learns the members from its peers.
    if peers.roster().committed().cluster != 0 {
        return Decision::Join;
    }
    if let Some((name, member)) = peers.heard().find(|(_, status)| status.cluster != 0) {
        return if local.members().cluster == member.cluster {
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
    if let Some((name, status)) = find(|status, own| status.names != own.names) {
        let (own, names) = (own.names.join(","), status.names.join(","));
        return Decision::Wait(format!(
            "node {name} has the names {names} in peers, and this node has {own}"
        ));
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
        [(founder, status), ..]
            if founder != local.name
                || !status.has_own_data && local.started.elapsed() < FOUNDING_DELAY =>
        {
            Decision::Wait(format!("node {founder} is founding the cluster"))
        }
        _ => Decision::Found(first_members(local, peers, &all)),
    }
}

fn first_members(local: &Local, peers: &Peers, all: &[(&str, &Status)]) -> Members {
    let version = all.iter().map(|(_, status)| status.versions.newest).min();
    let member = |(name, status): &(&str, &Status)| {
        let member = Member {
            name: (*name).to_owned(),
            address: peers.roster().configured()[*name].clone(),
            version: version.unwrap_or_default(),
        };
        (status.id, member)
    };
    Members {
        cluster: local.platform.random_id(),
        nodes: all.iter().map(member).collect(),
        voters: all.iter().map(|(_, status)| status.id).collect(),
        ..Members::default()
    }
}

/// Commits the first membership, without an election. It blocks. After a crash it is simply done again.
pub(super) fn found(local: &Local, mut members: Members) -> Result<(), Error> {
    // A survivor's uncommitted entries may have been confirmed.
    local.log.commit(local.log.bounds().last.index)?;
    let store = local.replica.store.statistics()?;
    if store.queue_file_bytes + store.memory_bytes > QUICK_COPY_BYTES {
        members.voters = vec![local.id];
    }
    if members.voters.len() > 1 {
        // No other node could get a copy of damaged data, and without one no damage could be removed.
        local.log.suspect_all();
        if local.log.next_damage()?.is_some() {
            let path = local.replica.store.path().display();
            return Err(Error::Cluster(format!(
                "a cluster cannot be founded on damaged data; run `mq-fsck repair {path}`"
            )));
        }
    } else {
        tracing::warn!(
            "this node is the only voter, and confirms alone until another one has its data"
        );
    }
    let last = local.last_entry();
    let id = EntryId {
        index: last.index + 1,
        ..last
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
    Ok(local.identity.update(|identity| {
        identity.has_own_data = false;
        identity.recovered_from = 0;
    })?)
}
