//! This node, as every part of the cluster sees it, and the handshake that opens each of its links.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use mq_storage::Store;
use mq_storage::replication::Log;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{SetOnce, oneshot, watch};

use super::identity::{Identity, IdentityFile};
use super::link::{self, Link, within};
use super::peers::Peers;
use super::platform::Platform;
use super::wire::{EntryId, Hello, Members, NodeId, Preamble, Purpose, VERSION};
use crate::Error;
use crate::catalog::Projector;
use crate::login::Logins;

/// How long it may take to connect and greet. A lost SYN would take a second to be sent again.
const CONNECT_TIME: Duration = Duration::from_millis(900);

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
    /// The address of every node, this one included.
    pub addresses: BTreeMap<String, String>,
    pub platform: Arc<dyn Platform>,
    pub replica: Replica,
    pub log: Log,
    pub identity: IdentityFile,
    pub peers: watch::Sender<Peers>,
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
        let contents = replica
            .projector
            .with_catalog(|catalog| catalog.contents(&replica.store))?;
        let members = Members::decode(&contents.members[..]);
        let members =
            members.map_err(|_| Error::Cluster("the membership is in an unknown format".into()))?;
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
        let names = BTreeSet::from_iter(members.names.values());
        if !names.is_empty()
            && !names.iter().copied().eq(addresses.keys())
            && !identity.read(|identity| identity.has_own_data)
        {
            return Err(Error::Cluster(format!(
                "peers must list the nodes of this cluster, which are {names:?}"
            ))
            .into());
        }
        let others = addresses.keys().filter(|other| *other != name);
        Ok(Self {
            peers: watch::Sender::new(Peers::new(others.cloned())),
            name: owner,
            id,
            addresses,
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

    pub(super) fn set_members(&self, members: Members) {
        *self.members.lock() = members;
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

    /// Opens a link to a peer. With `id`, the peer must have that id.
    pub(super) async fn dial(
        &self,
        name: &str,
        id: Option<NodeId>,
        purpose: Purpose,
        client: Option<Preamble>,
    ) -> io::Result<Link> {
        let address = self
            .addresses
            .get(name)
            .ok_or_else(|| io::Error::other("it is not in --peers"))?;
        within(CONNECT_TIME, async {
            let mut link = self.platform.connect(address).await?;
            let hello = Hello {
                purpose: purpose.into(),
                client,
                ..self.hello_to(name)
            };
            let answer: Hello = link::call(&mut link, &hello, CONNECT_TIME).await?;
            if let Some(refusal) = &answer.refusal {
                return Err(io::Error::other(format!("it answers: {refusal}")));
            }
            self.check(&answer).map_err(io::Error::other)?;
            if id.is_some_and(|id| id != answer.id) {
                return Err(io::Error::other("it has a new id"));
            }
            Ok(link)
        })
        .await
    }

    /// Takes a peer's greeting, and answers it. `refuse` may have a reason to turn the link down.
    pub(super) async fn greet(
        &self,
        link: &mut Link,
        refuse: impl FnOnce(&Hello) -> Option<String>,
    ) -> io::Result<Hello> {
        let hello: Hello = within(CONNECT_TIME, link::receive(link)).await?;
        let refusal = self.check(&hello).err().or_else(|| refuse(&hello));
        link::send(
            link,
            &Hello {
                refusal: refusal.clone(),
                ..self.hello_to(&hello.name)
            },
        )
        .await?;
        refusal.map_or(Ok(hello), |refusal| Err(io::Error::other(refusal)))
    }

    fn hello_to(&self, name: &str) -> Hello {
        Hello {
            version: VERSION,
            cluster: self.cluster(),
            name: self.name.clone(),
            id: self.id,
            to: name.to_owned(),
            seen: self.identity.counters(name).seen,
            ..Hello::default()
        }
    }

    fn check(&self, hello: &Hello) -> Result<(), String> {
        let Hello {
            name, to, version, ..
        } = hello;
        let own = &self.name;
        if *version != VERSION {
            return Err(format!(
                "node {own} speaks version {VERSION} of the cluster's protocol, not {version}"
            ));
        }
        if to != own {
            return Err(format!("this is node {own}, not {to:?}"));
        }
        if name == own || !self.addresses.contains_key(name) {
            return Err(format!("node {own} has no peer named {name:?}"));
        }
        if ![0, self.cluster()].contains(&hello.cluster) && self.cluster() != 0 {
            return Err(format!(
                "nodes {own} and {name} have the data of different clusters"
            ));
        }
        if hello.seen.id == self.id && hello.seen.value > self.identity.counters(name).own {
            let reason = format!(
                "node {name} knows a later state of node {own} than its data directory holds"
            );
            self.exit(Exit::Rebuild(reason.clone()));
            return Err(reason);
        }
        Ok(())
    }
}
