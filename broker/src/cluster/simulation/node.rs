//! One simulated node: its disk and catalog, which outlast a crash, and its process.

use std::sync::Arc;

use fastrand::Rng;
use futures_util::FutureExt;
use mq_storage::simulation::Rig;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tracing::Instrument;

use super::clients::Term;
use super::network::{Machine, Network};
use super::{NAMES, note};

use crate::catalog::{Catalog, Projector};
use crate::cluster::raft::View;
use crate::cluster::{Cluster, Exit, OrderError, Replica};
use crate::driver::manual::Alarm;
use crate::login::Logins;

pub(super) struct Node {
    pub rig: Rig,
    /// The process has it while it runs.
    catalog: Option<Catalog>,
    pub process: Option<Process>,
    pub disk_hangs: bool,
    pub disk_is_full: bool,
    /// The highest term that the node has acted in.
    pub term: u64,
    /// How many of the nodes its `peers` setting lists.
    peers: usize,
}

pub(super) struct Process {
    pub cluster: Arc<Cluster>,
    pub replica: Replica,
    pub alarm: Alarm,
    pub core: Option<Term>,
    /// The operator's orders that it has taken.
    pub orders: JoinSet<Result<(), OrderError>>,
    machine: Arc<Machine>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Process {
    pub(super) fn view(&self) -> Option<View> {
        Some(self.cluster.supervisor.consensus()?.view())
    }
}

impl Node {
    pub(super) fn empty(random: &mut Rng, peers: usize) -> Self {
        Self {
            rig: Rig::new(random.fork()).replicated(),
            catalog: Some(Catalog::in_memory().unwrap()),
            process: None,
            disk_hangs: false,
            disk_is_full: false,
            term: 0,
            peers,
        }
    }

    /// `tamper` gets the node before it takes part in the cluster.
    pub(super) fn start(
        &mut self,
        index: usize,
        network: &Arc<Mutex<Network>>,
        tamper: impl FnOnce(&Cluster),
    ) {
        self.free_disk();
        let store = self.rig.open().unwrap();
        if store.log().unwrap().vote().unwrap().had_torn_write {
            note("started", "after a torn write");
        }
        let alarm = Alarm::watch(&store);
        let waker = alarm.clone();
        let replica = Replica {
            projector: Projector::manual(self.catalog.take().unwrap(), store.clone())
                .unwrap()
                .into(),
            store,
            logins: Logins::new(&Default::default(), [0; 16]).into(),
            wake_core: Arc::new(move || waker.set()),
            is_rebuilding: false,
        };
        let machine = Arc::new(Machine {
            network: network.clone(),
            node: index,
            blocked: Mutex::new(Some([].into())),
        });
        let addresses = NAMES[..self.peers]
            .iter()
            .enumerate()
            .map(|(index, name)| ((*name).into(), index.to_string()));
        let cluster = Cluster::open(
            NAMES[index],
            addresses.collect(),
            replica.clone(),
            machine.clone(),
        )
        .unwrap();
        tamper(&cluster);
        let (links, incoming) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        let mut network = network.lock();
        network.listeners[index] = Some(links);
        network.is_powered[index] = true;
        let run = cluster.clone().run(incoming, stopped.map(drop));
        let task = tokio::spawn(run.instrument(tracing::warn_span!("node", index)));
        self.process = Some(Process {
            cluster,
            replica,
            alarm,
            core: None,
            orders: JoinSet::new(),
            machine,
            stop,
            task,
        });
    }

    pub(super) fn free_disk(&mut self) {
        (self.disk_hangs, self.disk_is_full) = (false, false);
        self.rig.limit_free_bytes(None);
    }

    /// Ends the process at once. Its tasks wind down, but reach neither the disk nor the network.
    pub(super) fn kill(&mut self, cuts_power: bool) {
        let Some(process) = self.process.take() else {
            return;
        };
        let Machine {
            network,
            node,
            blocked,
        } = &*process.machine;
        drop(blocked.lock().take());
        network.lock().listeners[*node] = None;
        network.lock().is_powered[*node] = !cuts_power;
        drop(process.stop);
        self.rig.die_after(Some(0));
        // The store does its last writes as it closes, and they must all fail.
        drop(process.replica.store.close());
        let take = |catalog: &mut _| Ok(std::mem::replace(catalog, Catalog::in_memory().unwrap()));
        self.catalog = Some(process.replica.projector.with_catalog(take).unwrap());
        self.rig.kill(());
        if cuts_power {
            self.rig.cut_power();
        }
    }

    /// Does what the store's threads would, and some work that waits for the disk.
    pub(super) fn run_disk(&mut self, random: &mut Rng) {
        let Some(Process {
            replica,
            machine,
            alarm,
            cluster,
            task,
            ..
        }) = &self.process
        else {
            return;
        };
        let store = &replica.store;
        let mut outcome = store.progress().map(drop);
        if !self.disk_hangs
            && let Ok(progress) = store.progress()
        {
            let has_work = machine
                .blocked
                .lock()
                .iter()
                .any(|blocked| !blocked.is_empty());
            if has_work || random.u8(..16) == 0 {
                outcome = self.rig.catch_up(store);
                let work = machine
                    .blocked
                    .lock()
                    .as_mut()
                    .and_then(|blocked| blocked.pop_front_if(|_| outcome.is_ok()));
                work.into_iter().for_each(|work| work());
            } else if progress.synced < progress.submitted {
                outcome = self.rig.step(store);
            }
            if random.u8(..64) == 0 && store.attachment_bytes() > 0 {
                assert!(
                    replica
                        .projector
                        .with_catalog(|catalog| catalog.project(store))
                        .unwrap()
                );
                alarm.set();
            }
        }
        let exit = cluster.exited().now_or_never();
        let is_excused =
            self.rig.has_died() || self.disk_is_full && !matches!(exit, Some(Exit::Rebuild(_)));
        assert!(
            is_excused || outcome.is_ok() && exit.is_none() && !task.is_finished(),
            "node {}: {outcome:?}, {exit:?}",
            machine.node
        );
        if exit.is_some() || self.rig.has_died() {
            self.kill(random.bool());
        }
    }
}
