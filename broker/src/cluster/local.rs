//! This node, as every part of the cluster sees it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use mq_storage::Store;
use mq_storage::replication::Log;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{SetOnce, oneshot, watch};
use tokio::time::Instant;

use super::identity::{Identity, IdentityFile};
use super::peers::Peers;
use super::platform::Platform;
use super::roster::Roster;
use super::wire::{EntryId, Members, NodeId, Progress};
use crate::Error;
use crate::catalog::{Contents, Projector};
use crate::login::Logins;

pub(super) const FENCED: &str = "this node's cluster has been replaced by `mq-fsck recover` on another node; \
    move this node's data away, and add it to the new cluster as an empty node";

/// The parts of a node that the cluster works with.
#[derive(Clone)]
pub(crate) struct Replica {
    pub store: Store,
    pub projector: Arc<Projector>,
    pub logins: Arc<Logins>,
    /// Has the core try again what it was not admitted to do.
    pub wake_core: Arc<dyn Fn() + Send + Sync>,
    /// The node has set a cluster's data aside.
    pub is_rebuilding: bool,
}

impl Replica {
    /// The definitions, and the members that are stored with them. It blocks.
    pub(super) fn contents(&self) -> Result<(Contents, Members), Error> {
        let contents = self
            .projector
            .with_catalog(|catalog| catalog.contents(&self.store))?;
        let members = Members::decode(&contents.members[..]);
        let members =
            members.map_err(|_| Error::Cluster("the membership is in an unknown format".into()))?;
        Ok((contents, members))
    }
}

/// Why a node cannot go on as it is.
#[derive(Clone, Debug)]
pub(crate) enum Exit {
    /// Its data must be set aside for this reason, and fetched from the cluster again.
    Rebuild(String),
    Failure(Error),
}

impl Exit {
    pub(crate) fn into_result(self) -> Result<(), Error> {
        match self {
            Self::Rebuild(_) => Ok(()),
            Self::Failure(error) => Err(error),
        }
    }
}

impl<E: Into<Error>> From<E> for Exit {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

pub(super) struct Local {
    pub name: String,
    pub id: NodeId,
    /// Tells this run of the node from any other.
    pub run: u64,
    pub started: Instant,
    pub platform: Arc<dyn Platform>,
    pub replica: Replica,
    pub log: Log,
    pub identity: IdentityFile,
    pub peers: watch::Sender<Peers>,
    /// Set once a peer has shown that this node's cluster has been replaced.
    pub fenced: SetOnce<()>,
    snapshot: Mutex<Weak<Mutex<Progress>>>,
    /// As of the last applied entry.
    members: Mutex<Members>,
    exit: SetOnce<Exit>,
}

impl Local {
    /// It blocks.
    pub(super) fn open(
        name: &str,
        addresses: BTreeMap<String, String>,
        replica: Replica,
        platform: Arc<dyn Platform>,
    ) -> Result<Self, Exit> {
        let log = replica.store.log()?;
        let (contents, members) = replica.contents()?;
        let new = Identity {
            id: platform.random_id(),
            name: name.to_owned(),
            has_own_data: !contents.is_new,
            ..Identity::default()
        };
        let identity = IdentityFile::open(log.clone(), new)?;
        let identity = identity.ok_or_else(|| Exit::Rebuild("mq-fsck has repaired it".into()))?;
        let (id, owner) = identity.read(|identity| (identity.id, identity.name.clone()));
        if owner != name {
            let path = replica.store.path().display();
            return Err(Error::Cluster(format!(
                "{path} belongs to node {owner}, and this is node {name}"
            ))
            .into());
        }
        if identity.read(|identity| identity.is_fenced) {
            return Err(Error::Cluster(FENCED.into()).into());
        }
        let mut known = Members::default();
        if !identity.read(|identity| identity.has_own_data) {
            known = members.clone();
        }
        platform
            .versions()
            .check(name, known.version())
            .map_err(Error::Cluster)?;
        let names = known.names();
        if !names.is_empty() && !names.iter().eq(addresses.keys()) {
            tracing::warn!(members = ?names, "peers lists other nodes than the cluster has; going by the cluster's members");
        }
        Ok(Self {
            peers: watch::Sender::new(Peers::new(name, Roster::new(addresses, known))),
            run: platform.random_id(),
            started: Instant::now(),
            fenced: SetOnce::new(),
            snapshot: Mutex::default(),
            name: owner,
            id,
            platform,
            replica,
            log,
            identity,
            members: Mutex::new(members),
            exit: SetOnce::new(),
        })
    }

    pub(super) fn members(&self) -> Members {
        self.members.lock().clone()
    }

    /// Whether this node counts in every majority that the cluster needs, also during a change of voters.
    pub(super) fn has_joined(&self) -> bool {
        let members = self.members.lock();
        let outgoing = &members.outgoing_voters;
        members.voters.contains(&self.id) && (outgoing.is_empty() || outgoing.contains(&self.id))
    }

    pub(super) fn set_members(&self, members: Members) {
        *self.members.lock() = members.clone();
        self.change_roster(|roster| roster.set_committed(&members));
    }

    /// `change` returns whether it has changed anything.
    pub(super) fn change_roster(&self, change: impl FnOnce(&mut Roster) -> bool) {
        self.peers
            .send_if_modified(|peers| peers.change_roster(change));
    }

    /// The committed members, for a peer to [learn](Self::learn) from.
    pub(super) fn members_to_share(&self) -> Members {
        if self.cluster() == 0 {
            return Members::default();
        }
        self.peers.borrow().roster().committed().clone()
    }

    pub(super) fn learn(&self, members: &Members) {
        let has_own_data = self.identity.read(|identity| identity.has_own_data);
        if !has_own_data && [0, members.cluster].contains(&self.cluster()) {
            self.change_roster(|roster| roster.set_committed(members));
        }
    }

    /// False if the node has been removed or replaced, or has yet to be added. An empty node takes the
    /// place of the member with its name.
    pub(super) fn is_member(&self) -> bool {
        let is_empty = self.cluster() == 0;
        let peers = self.peers.borrow();
        let members = peers.roster().members();
        members.nodes.is_empty()
            || members
                .ids_of(&self.name)
                .any(|id| is_empty || id == self.id)
    }

    pub(super) fn track_snapshot(&self) -> Arc<Mutex<Progress>> {
        let progress = Arc::default();
        *self.snapshot.lock() = Arc::downgrade(&progress);
        progress
    }

    pub(super) fn snapshot_progress(&self) -> Option<Progress> {
        let progress = self.snapshot.lock().upgrade()?;
        Some(*progress.lock())
    }

    /// The cluster that the node's data belongs to; 0 if none.
    pub(super) fn cluster(&self) -> u64 {
        if self.identity.read(|identity| identity.has_own_data) {
            return 0;
        }
        self.members.lock().cluster
    }

    pub(super) fn last_entry(&self) -> EntryId {
        self.log.bounds().last.into()
    }

    /// Whether this node may vote for a candidate whose log ends with `last`, which may be itself.
    /// A node that may have lost committed entries votes only for one that cannot lack them.
    pub(super) fn may_vote_for(&self, last: EntryId) -> bool {
        !self.identity.read(|identity| identity.may_lack_entries)
            || self
                .peers
                .borrow()
                .committed_at_most()
                .is_some_and(|bound| last >= bound)
    }

    /// Ends the node's part in the cluster. The first reason counts.
    pub(super) fn exit(&self, exit: Exit) {
        _ = self.exit.set(exit);
    }

    pub(super) async fn exited(&self) -> Exit {
        self.exit.wait().await.clone()
    }

    /// Runs work that may wait for the disk.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let (result, received) = oneshot::channel();
        let local = self.clone();
        self.platform
            .spawn_blocking(Box::new(move || drop(result.send(work(&local)))));
        match received.await {
            Ok(result) => result,
            // The runtime is shutting down, and drops the caller too.
            Err(_) => std::future::pending().await,
        }
    }
}
