//! Takes a node from its start into the cluster, and through each term that it leads.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::fitness::{AMPLE_BYTES, Fitness, Unfit};
use super::formation::{self, Decision};
use super::lag::Lag;
use super::leadership::Leadership;
use super::local::{Exit, Local};
use super::raft::Consensus;
use super::relay::Upstream;
use super::report::Report;
use super::status::{self, INTERVAL};
use super::wire::{NodeId, Role, Status};
use super::{checks, elections, healing, membership};
use crate::Error;
use crate::core::CommitLog;

/// How long a leader that hands over waits for its core's last batches.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// An outage is logged once it has lasted this long, and lost records are removed after this long.
const QUIET_TIME: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    local: Arc<Local>,
    consensus: OnceLock<Consensus>,
    /// Set while this node leads, from when all earlier entries are applied.
    leadership: watch::Sender<Option<Arc<Leadership>>>,
    /// No leadership begins while this is held.
    handing_over: tokio::sync::Mutex<()>,
    status: watch::Sender<Status>,
    upstream: watch::Sender<Upstream>,
    unfit: watch::Sender<Option<Unfit>>,
    /// Why the node belongs to no cluster yet.
    formation_problem: Mutex<Option<String>>,
    refresh: Notify,
}

impl Supervisor {
    pub(super) fn new(local: Arc<Local>) -> Self {
        Self {
            local,
            consensus: OnceLock::new(),
            leadership: watch::Sender::default(),
            handing_over: Default::default(),
            status: watch::Sender::default(),
            upstream: watch::Sender::default(),
            unfit: watch::Sender::default(),
            formation_problem: Mutex::default(),
            refresh: Notify::new(),
        }
    }

    /// `None` until the node belongs to a cluster.
    pub(super) fn consensus(&self) -> Option<&Consensus> {
        self.consensus.get()
    }

    pub(super) fn upstream(&self) -> watch::Receiver<Upstream> {
        self.upstream.subscribe()
    }

    pub(super) fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    pub(super) fn report(&self) -> Report {
        let upstream = self.upstream.borrow().clone().map(|(name, _)| name);
        let leader = self
            .serving_term()
            .map(|_| self.local.name.clone())
            .or(upstream);
        let own = self.status.borrow().clone();
        Report::new(&self.local, &own, leader.ok_or_else(|| self.outage()))
    }

    pub(super) fn serving_term(&self) -> Option<u64> {
        let leadership = self.leadership.borrow();
        leadership
            .as_ref()
            .filter(|one| one.is_serving())
            .map(|one| one.term())
    }

    /// Has the status brought up to date at once.
    pub(super) fn refresh(&self) {
        self.refresh.notify_one();
    }

    pub(super) async fn next_leadership(&self) -> Arc<Leadership> {
        let mut leaderships = self.leadership.subscribe();
        loop {
            if let Some(next) = leaderships
                .borrow_and_update()
                .clone()
                .filter(|one| one.is_current())
            {
                return next;
            }
            _ = leaderships.changed().await;
        }
    }

    pub(super) fn outage(&self) -> String {
        let local = &self.local;
        let name = &local.name;
        if !local.is_member() {
            return format!(
                "node {name} is not a member of the cluster; `mqctl cluster add {name}=HOST:PORT` adds it"
            );
        }
        if let Some((leader, _)) = &*self.upstream.borrow() {
            return if local.has_joined() {
                format!("node {name} has not reached the leader, node {leader}, in time")
            } else {
                format!(
                    "node {name} is still copying the data from node {leader}; use another node"
                )
            };
        }
        let may_vote = local.may_vote_for(local.last_entry());
        let is_empty = local.cluster() == 0;
        let peers = local.peers.borrow();
        let members = peers.roster().members();
        let is_there = |id: &&NodeId| **id == local.id || peers.with_id(**id).is_some();
        let voters = members.voters.iter().filter(is_there).count();
        let unheard = peers.unheard();
        let reached = members.voters.len().saturating_sub(unheard.len());
        let unheard = unheard.join(", ");
        let cause = match self.formation_problem.lock().clone() {
            Some(problem) => problem,
            None if is_empty => "this node is empty, and only a leader can give it the data".into(),
            None if reached < members.majority() => {
                format!("this node reaches no majority; it does not hear {unheard}")
            }
            None if voters < members.majority() && unheard.is_empty() => {
                "too many nodes have lost their data for a majority to remain".into()
            }
            None if !may_vote && !unheard.is_empty() => {
                format!("this node may have lost its last entries, and waits for {unheard}")
            }
            None if !unheard.is_empty() => format!("this node does not hear {unheard}"),
            None => "an election is under way".into(),
        };
        format!("node {name} has no leader: {cause}")
    }

    pub(super) async fn run(&self) -> Exit {
        let local = &self.local;
        tokio::select! {
            biased;
            Err(error) = self.observe() => error.into(),
            Err(exit) = self.take_part() => exit,
            exit = status::keep_identity(local) => exit,
            never = healing::run(local) => match never {},
            never = checks::run(local, &self.status) => match never {},
            never = status::listen_to_all(local) => match never {},
        }
    }

    pub(super) async fn shut_down(&self) {
        self.end_leadership();
        if let Some(consensus) = self.consensus.get() {
            consensus.shut_down().await;
        }
    }

    async fn take_part(&self) -> Result<std::convert::Infallible, Exit> {
        let local = &self.local;
        self.form().await?;
        let consensus = Consensus::start(local.clone()).await?;
        let consensus = self.consensus.get_or_init(|| consensus);
        tokio::select! {
            biased;
            never = self.lead(consensus) => match never {},
            error = consensus.run() => Err(error.into()),
            never = elections::replace_gone_leaders(local, consensus) => match never {},
            never = membership::run(local, consensus) => match never {},
            never = self.resign_when_unfit(consensus) => match never {},
            never = self.remove_lost_records(consensus) => match never {},
        }
    }

    async fn form(&self) -> Result<(), Exit> {
        let local = &self.local;
        let mut changes = local.peers.subscribe();
        while local.cluster() == 0 {
            let own = self.status.borrow().clone();
            let decision = formation::decide(local, &own, &local.peers.borrow());
            match decision {
                Decision::Join => break,
                Decision::Rebuild => {
                    return Err(Exit::Rebuild(
                        "it holds a backup of the running cluster".into(),
                    ));
                }
                Decision::Found(members) => {
                    local
                        .blocking(|local| formation::found(local, members))
                        .await?;
                    tracing::info!("founded the cluster");
                    self.refresh();
                }
                Decision::Wait(problem) => {
                    *self.formation_problem.lock() = Some(problem);
                    _ = timeout(INTERVAL, changes.changed()).await;
                }
            }
        }
        *self.formation_problem.lock() = None;
        Ok(())
    }

    async fn lead(&self, consensus: &Consensus) -> std::convert::Infallible {
        loop {
            let (term, lease) = consensus.next_lease().await;
            drop(self.handing_over.lock().await);
            let leadership = Leadership::new(self.local.clone(), term, lease);
            // A task of its own, so that a proposal does not poll everything else.
            let mut running = JoinSet::new();
            running.spawn(leadership.clone().run(consensus.clone()));
            let offer = async {
                consensus.wait_for_store(|| leadership.is_settled()).await;
                let _not_handing_over = self.handing_over.lock().await;
                tracing::info!(term, "leading");
                self.leadership.send_replace(Some(leadership.clone()));
            };
            tokio::select! {
                biased;
                _ = running.join_all() => {}
                never = async { offer.await; std::future::pending().await } => return never,
            }
            self.end_leadership();
            // Raft refuses batches while it hands over.
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn end_leadership(&self) {
        self.leadership
            .send_replace(None)
            .inspect(|leadership| leadership.end());
        self.refresh();
    }

    async fn resign_when_unfit(&self, consensus: &Consensus) -> std::convert::Infallible {
        loop {
            sleep(INTERVAL).await;
            let unfit = *self.unfit.borrow();
            if let Some(unfit) = unfit.filter(|_| consensus.view().role == Role::Leader)
                && let Some(successor) =
                    elections::successor(&self.local, consensus, |status, matched| {
                        unfit.is_bettered_by(status, matched)
                    })
            {
                tracing::warn!(reason = unfit.reason(), "handing over the leadership");
                self.transfer(consensus, successor).await;
            }
        }
    }

    /// Removes the records that no node has intact, if the core is not about to read them. Every
    /// snapshot would spread them. The core does not learn of the removal, and is therefore replaced.
    async fn remove_lost_records(&self, consensus: &Consensus) -> std::convert::Infallible {
        let log = &self.local.log;
        loop {
            let has_waited = log.has_given_up();
            sleep(QUIET_TIME).await;
            let leadership = self.leadership.borrow().clone();
            if has_waited
                && let Some(leadership) = leadership
                && let records @ 1.. = log.remove_given_up()
            {
                tracing::error!(records, "removing damaged records that no node has intact");
                _ = leadership.submit(mq_storage::Commit::new(), false);
                _ = timeout(
                    QUIET_TIME,
                    consensus.wait_for_store(|| leadership.is_settled()),
                )
                .await;
                leadership.end();
            }
        }
    }

    /// Gives up the leadership for good, to another node if possible.
    pub(super) async fn hand_over(&self) {
        std::mem::forget(self.handing_over.lock().await);
        let Some(consensus) = self.consensus.get() else {
            return;
        };
        self.settle_and_end().await;
        if let Some(successor) = elections::successor(&self.local, consensus, |_, _| true) {
            elections::transfer(consensus, successor).await;
        }
    }

    pub(super) async fn transfer(&self, consensus: &Consensus, successor: NodeId) {
        let _handing_over = self.handing_over.lock().await;
        self.settle_and_end().await;
        elections::transfer(consensus, successor).await;
    }

    async fn settle_and_end(&self) {
        let leadership = self.leadership.borrow().clone();
        if let Some(leadership) = leadership {
            _ = timeout(SETTLE_TIME, self.settle(&leadership)).await;
        }
        self.end_leadership();
    }

    /// Waits until the batches so far are applied, or the leadership has ended.
    pub(super) async fn settle(&self, leadership: &Leadership) {
        leadership.request_flush();
        let submitted = leadership.submitted();
        let has_applied = || {
            leadership
                .applied()
                .map_or(true, |applied| applied.get() >= submitted)
        };
        if let Some(consensus) = self.consensus() {
            tokio::select! {
                biased;
                () = consensus.wait_for_store(has_applied) => {}
                () = leadership.ended() => {}
            }
        }
    }

    /// Keeps this node's status, and its view of who serves clients, up to date. Fails if the disk has.
    async fn observe(&self) -> Result<std::convert::Infallible, Error> {
        let local = &self.local;
        let mut changes = local.peers.subscribe();
        let mut fitness = Fitness::default();
        let mut lag = Lag::new();
        let mut served = Instant::now();
        let mut logged = None;
        loop {
            local.replica.projector.check_health()?;
            let room_bytes = local.log.room_bytes(AMPLE_BYTES);
            self.unfit.send_replace(fitness.check(local, room_bytes)?);
            self.update_status(room_bytes, &mut lag);
            self.update_upstream();
            if self.serving_term().is_some() || self.upstream.borrow().is_some() {
                (served, logged) = (Instant::now(), None);
            } else if served.elapsed() >= QUIET_TIME && logged != Some(self.outage()) {
                tracing::warn!("{}", logged.insert(self.outage()));
            }
            tokio::select! {
                biased;
                () = self.refresh.notified() => {}
                _ = changes.changed() => {}
                () = sleep(INTERVAL) => {}
            }
        }
    }

    fn update_status(&self, room_bytes: u64, lag: &mut Lag) {
        let local = &self.local;
        let view = self
            .consensus
            .get()
            .map(Consensus::view)
            .unwrap_or_default();
        let (term, role) = self
            .serving_term()
            .map_or((view.term, view.role), |term| (term, Role::Serving));
        let is_voter = self.consensus().is_none() || view.members.is_voter(local.id);
        local.change_roster(|roster| roster.set_logged(view.members));
        let cluster = local.cluster();
        let last = local.last_entry();
        let members = local.members_to_share();
        let peers = local.peers.borrow();
        let of_leader = peers.serving().map(|(_, leader)| leader.last);
        let of_leader = if role == Role::Serving {
            Some(last)
        } else {
            of_leader
        };
        let names = peers.roster().configured().keys().cloned().collect();
        drop(peers);
        self.status.send_if_modified(|status| {
            let new = Status {
                id: local.id,
                cluster,
                names,
                has_own_data: local.identity.read(|identity| identity.has_own_data),
                is_rebuilding: local.replica.is_rebuilding,
                term,
                role: role.into(),
                last,
                room_bytes,
                is_voter,
                unfit: self.unfit.borrow().map(|unfit| unfit.reason().to_owned()),
                members,
                versions: local.platform.versions(),
                release: env!("CARGO_PKG_VERSION").into(),
                uptime_ms: local.started.elapsed().as_millis() as u64,
                lag_entries: of_leader.map_or(0, |leader| leader.index.saturating_sub(last.index)),
                is_caught_up: lag.update(local.log.bounds().applied.into(), of_leader)
                    && cluster != 0,
                snapshot: local.snapshot_progress(),
                ..status.clone()
            };
            let urgent = |status: &Status| {
                (
                    status.id,
                    status.cluster,
                    status.term,
                    status.role,
                    status.members.entry,
                    status.is_caught_up,
                )
            };
            urgent(&std::mem::replace(status, new)) != urgent(status)
        });
    }

    fn update_upstream(&self) {
        let may_follow = self.serving_term().is_none() && self.local.is_member();
        let peers = self.local.peers.borrow();
        let serving = peers.serving().filter(|_| may_follow);
        let upstream = serving.map(|(name, status)| (name.to_owned(), status.term));
        if upstream != *self.upstream.borrow() {
            match (self.upstream.send_replace(upstream.clone()), upstream) {
                (_, Some((leader, term))) => tracing::info!(leader, term, "following"),
                (Some((leader, term)), None) => tracing::info!(leader, term, "no longer following"),
                (None, None) => {}
            }
        }
    }
}
