//! Replication: primary-backup over one Raft group, whose log is the store's WAL.
//!
//! Only the leader has a core. It gets a [`Leadership`], through which its batches become entries. The
//! other nodes apply those entries, and [relay](relay) their clients to the leader.

mod checks;
mod elections;
mod fitness;
mod formation;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod greeting;
mod healing;
mod identity;
mod lag;
mod leadership;
mod link;
mod local;
mod membership;
mod orders;
mod peers;
mod platform;
mod raft;
mod recovery;
mod relay;
mod report;
mod roster;
mod secret;
#[cfg(test)]
mod simulation;
mod status;
mod supervisor;
mod tcp;
mod thread;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub(crate) use leadership::Leadership;
pub(crate) use local::{Exit, Replica};
pub(crate) use orders::OrderError;
pub use recovery::Survivor;
pub(crate) use recovery::{is_unclustered, recover};
pub(crate) use relay::{Relay, RelayedClient};
pub(crate) use report::{Figures, NodeReport, Report};
pub(crate) use secret::Keys;
pub(crate) use thread::ClusterThread;
pub(crate) use wire::Action;

use crate::Protocol;
use crate::core::Peer;
use crate::definitions::UserDefinition;
use link::Link;
use local::Local;
use platform::Platform;
use relay::Upstream;
use supervisor::Supervisor;
use wire::{Hello, Order, Preamble, Purpose};

/// The pause before a follower asks the leader again to take a client.
const RELAY_RETRY: Duration = Duration::from_millis(20);

/// The longest that clients wait for a new core's first batches.
const START_TIME: Duration = Duration::from_secs(1);

/// How many clients a follower connects to the leader at once. The leader drops handshakes beyond a limit.
const MAX_RELAY_DIALS: usize = 12;

/// One node's part in a cluster.
pub(crate) struct Cluster {
    local: Arc<Local>,
    supervisor: Supervisor,
    relay_dials: Semaphore,
    relayed: mpsc::UnboundedSender<RelayedClient>,
    clients: Mutex<mpsc::UnboundedReceiver<RelayedClient>>,
}

impl Cluster {
    /// It blocks.
    fn open(
        name: &str,
        addresses: BTreeMap<String, String>,
        replica: Replica,
        platform: Arc<dyn Platform>,
    ) -> Result<Arc<Self>, Exit> {
        let local = Arc::new(Local::open(name, addresses, replica, platform)?);
        let (relayed, clients) = mpsc::unbounded_channel();
        Ok(Arc::new(Self {
            supervisor: Supervisor::new(local.clone()),
            local,
            relay_dials: Semaphore::new(MAX_RELAY_DIALS),
            relayed,
            clients: Mutex::new(clients),
        }))
    }

    /// Takes part in the cluster until `stop` completes, or the node has [exited](Self::exited).
    async fn run(
        self: Arc<Self>,
        mut incoming: mpsc::UnboundedReceiver<Link>,
        stop: impl Future<Output = ()>,
    ) {
        let mut links = JoinSet::new();
        let serve_links = async {
            loop {
                tokio::select! {
                    biased;
                    Some(link) = incoming.recv() => drop(links.spawn(self.clone().serve(link))),
                    Some(_) = links.join_next() => {}
                    else => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            biased;
            () = stop => {}
            _ = self.local.exited() => {}
            exit = self.supervisor.run() => self.local.exit(exit),
            () = serve_links => {}
        }
        links.shutdown().await;
        self.supervisor.shut_down().await;
    }

    async fn serve(self: Arc<Self>, mut link: Link) -> io::Result<()> {
        let local = &self.local;
        let refuse = |hello: &Hello| {
            let term = hello.client.as_ref()?.term;
            (self.supervisor.serving_term() != Some(term))
                .then(|| format!("node {} does not lead in term {term}", local.name))
        };
        let hello = local.greet(&mut link, refuse).await?;
        let purpose = Purpose::try_from(hello.purpose).map_err(link::malformed)?;
        if purpose != Purpose::Relay {
            link.move_here()?;
        }
        let consensus = || {
            self.supervisor
                .consensus()
                .ok_or(io::ErrorKind::NotConnected)
        };
        match purpose {
            Purpose::Status => {
                status::serve(local, &hello.name, self.supervisor.status(), link).await
            }
            Purpose::Order => orders::serve(local, &self.supervisor, link).await,
            Purpose::Fetch => healing::serve(local, link).await,
            Purpose::Relay => {
                let client = hello.client.and_then(|preamble| preamble.into_client(link));
                _ = self
                    .relayed
                    .send(client.ok_or_else(|| link::malformed("a bad preamble"))?);
                Ok(())
            }
            Purpose::Append => consensus()?.serve_appends(link).await,
            Purpose::Election => consensus()?.serve_election(link).await,
            Purpose::Snapshot => consensus()?.serve_snapshot(link).await,
        }
    }

    /// Waits until this node leads, and has applied all earlier entries.
    pub(crate) async fn lead(&self) -> Arc<Leadership> {
        self.supervisor.next_leadership().await
    }

    /// Waits for the batches with which a core has started, such as that of the first administrator.
    pub(crate) async fn settle(&self, leadership: &Leadership) {
        _ = timeout(START_TIME, self.supervisor.settle(leadership)).await;
    }

    /// Tells the other nodes that the leadership's core takes clients.
    pub(crate) fn announce(&self, leadership: &Leadership) {
        leadership.start_serving();
        self.supervisor.refresh();
    }

    /// Gives up the leadership for good, to another node if possible.
    pub(crate) async fn hand_over(&self) {
        self.supervisor.hand_over().await;
    }

    /// Waits until the node cannot go on.
    pub(crate) async fn exited(&self) -> Exit {
        self.local.exited().await
    }

    /// Waits until another node leads.
    pub(crate) async fn leader_found(&self) {
        _ = self.supervisor.upstream().wait_for(Option::is_some).await;
    }

    /// Waits until no other node leads.
    pub(crate) async fn leader_lost(&self) {
        _ = self.supervisor.upstream().wait_for(Option::is_none).await;
    }

    /// Whether this node is a voter, and so has all of the cluster's data.
    pub(crate) fn has_joined(&self) -> bool {
        self.local.has_joined()
    }

    pub(crate) async fn joined(&self) {
        while !self.has_joined() {
            sleep(status::INTERVAL).await;
        }
    }

    /// Why no node serves clients, as far as this one can tell.
    pub(crate) fn outage(&self) -> String {
        self.supervisor.outage()
    }

    pub(crate) fn report(&self) -> Report {
        self.supervisor.report()
    }

    /// Has the leader change the cluster on a user's behalf. Only an addition has an address.
    pub(crate) async fn order(
        &self,
        action: Action,
        name: &str,
        address: &str,
        user: &UserDefinition,
    ) -> Result<(), OrderError> {
        let order = Order {
            action: action.into(),
            name: name.to_owned(),
            address: address.to_owned(),
            user: user.name.to_string(),
            password_hash: user.password.password_hash.clone(),
            is_repeated: false,
            has_token: user.grant.is_some(),
        };
        orders::give(&self.local, &self.supervisor, order).await
    }

    /// Waits until another node leads, and takes this client.
    pub(crate) async fn relay(&self, protocol: Protocol, peer: &Peer) -> Relay {
        let mut upstream: watch::Receiver<Upstream> = self.supervisor.upstream();
        loop {
            let leader = upstream.borrow_and_update().clone();
            let Some((name, term)) = leader else {
                _ = upstream.changed().await;
                continue;
            };
            let preamble = Preamble::new(term, protocol, peer);
            let dial = async {
                let _turn = self.relay_dials.acquire().await;
                self.local
                    .dial(&name, None, Purpose::Relay, Some(preamble))
                    .await
            };
            tokio::select! {
                biased;
                _ = upstream.changed() => {}
                dialled = dial => match dialled {
                    Ok(link) => return Relay::new(link, upstream),
                    Err(_) => _ = timeout(RELAY_RETRY, upstream.changed()).await,
                },
            }
        }
    }

    /// The next client that a follower relays to this node.
    pub(crate) async fn next_relayed(&self) -> RelayedClient {
        let client = self.clients.lock().await.recv().await;
        client.expect("the cluster has a sender")
    }
}
