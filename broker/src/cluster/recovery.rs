//! Takes a stopped node's data out of its cluster.

use mq_storage::replication::Vote;

use super::identity::Identity;
use super::local::Replica;
use super::wire::Ballot;
use crate::Error;

/// What a survivor has of its cluster.
#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Survivor {
    /// The term of its last entry. Of several survivors, the one with the highest term has the most,
    /// or else the one with the highest entry.
    pub term: u64,
    /// The index of its last entry.
    pub entry: u64,
    /// How many of its entries it does not know to be committed. They are kept.
    pub uncommitted: u64,
    /// The names of the old cluster's nodes.
    pub old_nodes: Vec<String>,
}

/// Whether a directory with this vote belongs to no cluster, and so may be started alone.
pub(crate) fn is_unclustered(vote: &Vote) -> Result<bool, Error> {
    Ok(Identity::of(vote)?.map_or(vote.term == 0, |identity| identity.has_own_data))
}

/// Has the node found a new cluster at its next start, which fences the nodes of the old one. It blocks.
pub(crate) fn recover(replica: &Replica, is_dry_run: bool) -> Result<Survivor, Error> {
    let (_, members) = replica.contents()?;
    if members.cluster == 0 {
        let path = replica.store.path().display();
        return Err(Error::Cluster(format!("{path} holds no cluster's data")));
    }
    let log = replica.store.log()?;
    let bounds = log.bounds();
    if !is_dry_run {
        // The node draws a new id and takes its name when it starts.
        let identity = Identity {
            ballot: Some(Ballot {
                term: bounds.last.term,
                ..Ballot::default()
            }),
            has_own_data: true,
            recovered_from: members.cluster,
            ..Identity::default()
        };
        log.save_vote(identity.to_vote())?;
    }
    Ok(Survivor {
        term: bounds.last.term,
        entry: bounds.last.index.get(),
        uncommitted: bounds.last.index.get() - bounds.applied.index.get(),
        old_nodes: members.names().into_iter().map(str::to_owned).collect(),
    })
}
