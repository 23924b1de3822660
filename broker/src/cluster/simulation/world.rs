//! The nodes, their network and the ledger, and what must hold among them at every moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::breaks::Break;
use super::clients::{Load, Term};
use super::ledger::Ledger;
use super::network::Network;
use super::node::{Node, Process};
use super::{FOUNDERS, NAMES, NODES, note};
use crate::cluster::OrderError;
use crate::cluster::wire::Role;
use crate::core::{CommitLog, Millis};

const TICK: Duration = Duration::from_millis(2);
/// Only a cluster that is stuck takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct World {
    pub random: Rng,
    pub network: Arc<Mutex<Network>>,
    pub nodes: [Node; NODES],
    /// How many of the nodes have been set up. They are kept running, members or not.
    pub in_use: usize,
    pub ledger: Ledger,
    pub broken: Option<Break>,
    /// The node that has led in each term.
    pub leaders: BTreeMap<u64, usize>,
    /// That of the operator's last order.
    pub last_outcome: Option<Result<(), OrderError>>,
    load: Load,
}

impl World {
    pub(super) async fn new(seed: u64, broken: Option<Break>) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut world = Self {
            network: Network::new(random.fork()),
            nodes: std::array::from_fn(|node| Node::empty(&mut random, FOUNDERS.max(node + 1))),
            in_use: FOUNDERS,
            random,
            ledger: Ledger::default(),
            broken,
            leaders: BTreeMap::new(),
            last_outcome: None,
            load: Load::Publish,
        };
        world.heal().await;
        world
    }

    pub(super) fn process(&self, node: usize) -> &Process {
        self.nodes[node].process.as_ref().expect("the node runs")
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = (usize, &Process)> {
        self.nodes
            .iter()
            .enumerate()
            .filter_map(|(index, node)| Some((index, node.process.as_ref()?)))
    }

    /// The node whose core may serve clients.
    pub(super) fn leader(&self) -> Option<usize> {
        let serves = |process: &Process| {
            process
                .core
                .as_ref()
                .is_some_and(|core| core.leadership.is_current())
        };
        let mut leaders = self
            .processes()
            .filter(|(_, process)| serves(process))
            .map(|(index, _)| index);
        let leader = leaders.next();
        assert_eq!(leaders.next(), None, "two nodes serve at once");
        leader
    }

    pub(super) fn start(&mut self, node: usize) {
        if self.nodes[node].process.is_none() {
            let broken = self.broken;
            self.nodes[node].start(node, &self.network, |cluster| {
                _ = broken.inspect(|broken| broken.at_start(cluster))
            });
        }
    }

    async fn tick(&mut self) {
        sleep(TICK).await;
        for index in 0..NODES {
            self.nodes[index].run_disk(&mut self.random);
            self.run_core(index);
        }
        self.leader();
    }

    fn run_core(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Some(process) = &mut node.process else {
            return;
        };
        let now = Millis(self.network.lock().clock_ms(index));
        if let Some(outcome) = process.orders.try_join_next() {
            self.last_outcome = outcome.ok();
        }
        if let Some(ended) = process.core.take_if(|core| core.has_failed()) {
            ended.leadership.end();
        }
        if process.core.is_none()
            && let Some(leadership) = process.cluster.lead().now_or_never()
        {
            assert_eq!(
                *self.leaders.entry(leadership.term()).or_insert(index),
                index,
                "two leaders in one term"
            );
            process.cluster.announce(&leadership);
            self.broken
                .inspect(|broken| broken.at_election(process, &leadership));
            process.core = Term::start(
                leadership,
                process.replica.clone(),
                process.alarm.clone(),
                now,
                &self.ledger,
            );
            note("started", "a core");
        }
        if let Some(core) = &mut process.core {
            core.run(
                now,
                self.load,
                !node.disk_hangs,
                &mut self.ledger,
                &mut self.random,
            );
            self.broken
                .inspect(|broken| broken.while_leading(&process.replica));
        }
        let saved = process
            .cluster
            .local
            .identity
            .read(|identity| identity.ballot.map_or(0, |ballot| ballot.term));
        assert!(saved >= node.term, "node {index} has forgotten its vote");
        if self.random.u8(..16) == 0
            && let Some(view) = process.view().filter(|view| view.leader.is_some())
        {
            node.term = node.term.max(view.term);
        }
    }

    pub(super) async fn run_for(&mut self, millis: u64) {
        let end = Instant::now() + Duration::from_millis(millis);
        while Instant::now() < end {
            self.tick().await;
        }
    }

    /// Returns how long it took.
    pub(super) async fn run_until(
        &mut self,
        what: &str,
        mut is_done: impl FnMut(&Self) -> bool,
    ) -> Duration {
        let start = Instant::now();
        while !is_done(self) {
            assert!(
                start.elapsed() < PATIENCE,
                "gave up waiting until {what}: {}",
                self.describe()
            );
            self.run_for(10).await;
        }
        start.elapsed()
    }

    fn describe(&self) -> String {
        let describe = |(index, process): (_, &Process)| {
            let cluster = &process.cluster;
            format!(
                "\n{index}: {:?} {:?} {}",
                cluster.local.log.bounds(),
                process.view(),
                cluster.outage()
            )
        };
        self.processes().map(describe).collect()
    }

    /// Waits until a message that has yet to be sent is confirmed.
    pub(super) async fn await_confirm(&mut self) -> Duration {
        let next = (1, self.ledger.sent[1]);
        self.run_until("a confirm", |world| {
            world.ledger.confirmed.last() >= Some(&next)
        })
        .await
    }

    /// The members, as the leader has them; none if there is no leader.
    pub(super) fn members(&self) -> Vec<usize> {
        let view = self.leader().and_then(|leader| self.process(leader).view());
        let members = view.unwrap_or_default().members;
        (0..NODES)
            .filter(|node| members.newest(NAMES[*node]).is_some())
            .collect()
    }

    /// Whether every member runs, votes, and has the cluster's data, and no order is under way.
    pub(super) fn is_whole(&self) -> bool {
        let Some(view) = self.leader().and_then(|leader| self.process(leader).view()) else {
            return false;
        };
        let is_voter = |(_, process): &(_, &Process)| {
            let local = &process.cluster.local;
            let members = local.members();
            members.voters.contains(&local.id)
                && members.entry == view.members.entry
                && members.outgoing_voters.is_empty()
                && local.identity.read(|identity| !identity.may_lack_entries)
        };
        view.role == Role::Leader
            && self.processes().filter(is_voter).count() == view.members.nodes.len()
            && !self.has_orders()
    }

    /// Whether every member has each entry that the leader has applied.
    pub(super) fn has_all_copies(&self) -> bool {
        let bounds = |node| self.process(node).cluster.local.log.bounds();
        self.leader().is_some_and(|leader| {
            self.members()
                .into_iter()
                .all(|node| bounds(node).last.index >= bounds(leader).applied.index)
        })
    }

    /// Ends every fault, and waits until the cluster is whole and confirms.
    pub(super) async fn heal(&mut self) {
        for node in 0..self.in_use {
            self.nodes[node].rig.die_after(None);
            self.nodes[node].free_disk();
            self.start(node);
        }
        {
            let network = &mut *self.network.lock();
            (network.drops, network.max_delay_ms) = (Default::default(), 1);
        }
        self.run_until("the cluster is whole", Self::is_whole).await;
        self.await_confirm().await;
    }

    /// Drains the queues, and checks the ledger and that the replicas agree.
    pub(super) async fn audit(mut self) {
        self.heal().await;
        // A change of leader during the drain would deliver `kept` twice.
        self.network.lock().skew_ms = [10_000; NODES];
        self.run_for(1500).await;
        self.load = Load::Drain;
        let is_drained = |world: &Self| {
            world
                .processes()
                .any(|(_, process)| process.core.as_ref().is_some_and(Term::is_drained))
        };
        self.run_until("the queues are drained", is_drained).await;
        self.ledger.audit();
        let state = |process: &Process| {
            let store = &process.replica.store;
            let contents = process
                .replica
                .projector
                .with_catalog(|catalog| catalog.contents(store))
                .unwrap();
            (store.digest(), contents.digest(), contents.members)
        };
        let members = self.members();
        let have_caught_up = |world: &Self| {
            let applied = |node| world.process(node).cluster.local.log.bounds().applied;
            members
                .iter()
                .all(|&node| applied(node) == applied(members[0]))
        };
        self.run_until("all have caught up", have_caught_up).await;
        assert!(
            members
                .iter()
                .all(|&node| state(self.process(node)) == state(self.process(members[0]))),
            "the replicas differ"
        );
        if self.ledger.redeliveries > 0 {
            note("delivered", "again");
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.nodes.iter_mut().for_each(|node| node.kill(false));
        }
    }
}
