//! The simulated broker, its clients and its model. The seed decides the order of all effects.

use bytes::Bytes;
use fastrand::Rng;
use mq_storage::simulation::{Rig, pick};
use mq_storage::{Budget, CommitNumber, Error, LaneId, Position, Store};

use super::client::{Action, Client, Role, USER};
use super::layout::{self, QueuePair};
use super::model::Model;
use super::workload::{WorkloadMix, YEAR_MS};
use super::{note, probe};
use crate::catalog::Catalog;
use crate::core::step::Tuning;
use crate::core::{Core, Millis, ReadTask};
use crate::definitions::Password;
use crate::driver::manual::{Alarm, ManualDriver};

/// The longest time that the core waits before it tries something again.
const BACKOFF_MS: u64 = 100;

const ROLES: [Role; 7] = [
    Role::Operator,
    Role::Worker,
    Role::Worker,
    Role::TransactionalWorker,
    Role::Publisher,
    Role::Publisher,
    Role::TransactionalPublisher,
];
pub(super) const OPERATOR: usize = 0;
pub(super) const WORKER: usize = 1;

/// A read task, before or after its read.
enum ReadState {
    Sent(ReadTask),
    Done(Box<dyn FnOnce(&mut Core) + Send>),
}

/// The state that a crash discards.
pub(super) struct Process {
    pub driver: ManualDriver,
    pub store: Store,
    pub alarm: Alarm,
    pub clients: Vec<Client>,
    /// Each task has the queue pair that it redrives, if it is part of a redrive.
    read_tasks: Vec<(ReadState, Option<QueuePair>)>,
}

pub(super) struct World {
    pub random: Rng,
    pub rig: Rig,
    pub catalog: Catalog,
    pub model: Model,
    pub mix: WorkloadMix,
    pub process: Process,
}

impl Process {
    pub(super) fn start(
        store: Store,
        alarm: Alarm,
        catalog: &Catalog,
        model: &mut Model,
        random: &mut Rng,
    ) -> Self {
        let kept = store.progress().unwrap().reached;
        model.restart(kept);
        if store.attachment_bytes() > 0 && kept > CommitNumber::new(1) {
            note("started", "with unreleased changes");
        }
        let contents = catalog.verified_contents(&store);
        let stored = store.queues().into_iter().map(|queue| queue.id.number());
        assert!(
            stored.eq(contents.queues.keys().copied()),
            "the queues differ"
        );
        model.churn.check_policies(&contents.policies);
        let mut core = Core::restore(
            Tuning::SMALL,
            store.clone(),
            std::sync::Arc::new(store.clone()),
            contents,
            model.now,
        )
        .unwrap();
        let password = Password {
            password_hash: String::new(),
            hashing_algorithm: "rabbit_password_hashing_sha256".into(),
        };
        core.add_administrator(USER, password).unwrap();
        model.churn.restart(&mut core, kept);
        let clients = ROLES.map(|role| Client::connect(&mut core, role, random.u16(1..12)));
        Self {
            driver: ManualDriver::new(core, alarm.clone()),
            store,
            alarm,
            clients: clients.into(),
            read_tasks: Vec::new(),
        }
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let rig = Rig::new(random.fork());
        let mut model = Model::default();
        model.now = Millis(50 * YEAR_MS);
        model.window_ms = pick(&mut random, &[200, 3_600_000, YEAR_MS]);
        let catalog = Catalog::in_memory().unwrap();
        let store = rig.open().unwrap();
        store.submit(layout::first_commit(model.window_ms)).unwrap();
        rig.catch_up(&store).unwrap();
        let alarm = Alarm::watch(&store);
        let process = Process::start(store, alarm, &catalog, &mut model, &mut random);
        let mut world = Self {
            mix: WorkloadMix::default(),
            random,
            rig,
            catalog,
            model,
            process,
        };
        world.step(|_, _, _| {});
        world
    }

    /// One step of the core, and the steps in which the woken clients take their events.
    pub(super) fn step<T>(
        &mut self,
        work: impl FnOnce(&mut Core, &mut [Client], &mut Model) -> T,
    ) -> T {
        let Process {
            driver,
            store,
            clients,
            read_tasks,
            ..
        } = &mut self.process;
        let model = &mut self.model;
        let synced = store.progress().unwrap().synced;
        model.commit = Rig::next_commit(store);
        let result = driver.step(model.now, |core| work(core, clients, model));
        while let Some(woken) = driver.take_wake_ups() {
            for key in woken.output.into_iter().rev() {
                driver.step(model.now, |core| {
                    let mut events = Vec::new();
                    let unsent = core.take_events(key, &mut events);
                    for event in events {
                        if let Some(client) = clients.iter_mut().find(|client| client.key == key) {
                            client.handle_event(event.kind, synced, model);
                        } else if key == model.churn.key {
                            model.churn.handle_event(event.kind);
                        }
                    }
                    core.note_written(key, unsent);
                });
            }
            for client in clients.iter_mut() {
                client.is_stalled &= !woken.input.contains(&client.key);
            }
            model.churn.is_stalled &= !woken.input.contains(&model.churn.key);
        }
        driver.core().queues.assert_accounts_balance();
        model.latest_due.append(&mut model.latest_due_in_step);
        while let Some(task) = driver.pop_read_task() {
            read_tasks.push((ReadState::Sent(task), None));
        }
        result
    }

    /// Brings the catalog up to date, and returns whether there was anything to do.
    pub(super) fn project(&mut self) -> bool {
        self.process
            .driver
            .project(&self.catalog, &self.process.store)
    }

    /// Lets the churn make its next request, and returns whether it could.
    pub(super) fn churn(&mut self) -> bool {
        let can_act = self.model.churn.can_act();
        if can_act {
            self.step(|core, _, model| model.churn.act(core, model.commit));
        }
        can_act
    }

    /// Lets a client make its next request, and returns whether it could.
    pub(super) fn act(&mut self, index: usize) -> bool {
        let client = &self.process.clients[index];
        let redriven = match client.to_do.front().filter(|_| !client.is_stalled) {
            None => return false,
            Some(Action::Redrive(pair, ..)) => Some(*pair),
            Some(_) => None,
        };
        // The reads that the request itself has started, as opposed to those of the step's deliveries.
        let tasks: Vec<_> = self.step(|core, clients, model| {
            clients[index].act(core, model);
            core.read_tasks().drain(..).collect()
        });
        let tasks = tasks
            .into_iter()
            .map(|task| (ReadState::Sent(task), redriven));
        self.process.read_tasks.extend(tasks);
        true
    }

    pub(super) fn reconnect(&mut self, index: usize, role: Role, prefetch: u16) {
        self.step(|core, clients, model| {
            let new = Client::connect(core, role, prefetch);
            std::mem::replace(&mut clients[index], new).disconnect(core, model);
        });
    }

    /// Advances the core if the real driver would, and returns whether it has.
    pub(super) fn advance(&mut self) -> bool {
        let is_due = self.process.driver.poll_advance(self.model.now);
        if is_due {
            self.step(|core, _, _| core.advance());
        }
        is_due
    }

    /// Runs or completes a random read task, and returns whether there was one.
    pub(super) fn run_read_task(&mut self) -> bool {
        let Some(index) = self.random.choice(0..self.process.read_tasks.len()) else {
            return false;
        };
        let (stage, redriven) = self.process.read_tasks.swap_remove(index);
        let stage = match (stage, redriven) {
            (ReadState::Sent(task), _) => {
                if self.check_outcome(self.rig.prepare_to_wait(&self.process.store)) {
                    ReadState::Done(task.run(&self.process.store))
                } else {
                    ReadState::Sent(task)
                }
            }
            (ReadState::Done(completion), None) => {
                self.step(|core, _, _| completion(core));
                return true;
            }
            (ReadState::Done(completion), Some(pair)) => {
                self.finish_redrive(pair, completion);
                return true;
            }
        };
        self.process.read_tasks.push((stage, redriven));
        true
    }

    /// The answer tells only how many messages moved, so this compares the queue before and after
    /// the step.
    fn finish_redrive(&mut self, pair: QueuePair, completion: impl FnOnce(&mut Core)) {
        let before = self.process.readable_dead_letters(pair);
        if self.rig.has_died() {
            return;
        }
        self.step(|core, clients, model| {
            completion(core);
            let after = probe::ready_positions(core, pair.dead().name());
            model.must_be_synced = CommitNumber::default();
            let operator = &mut clients[OPERATOR];
            for (_, envelope) in before
                .iter()
                .filter(|(location, _)| !after.contains(location))
            {
                let (name, _) = model.check_ready(pair.dead(), envelope, false);
                model.redrive(name);
                operator.redriven += 1;
            }
            operator.awaited.last_entry().unwrap().into_mut().1 = model.must_be_synced;
        });
    }

    /// Whether an operation of the store has succeeded. Only a full disk or the crash may make it
    /// fail.
    pub(super) fn check_outcome(&self, outcome: Result<(), Error>) -> bool {
        let is_excused = self.rig.has_died() || self.model.disk_may_be_full;
        assert!(outcome.is_ok() || is_excused, "{outcome:?}");
        outcome.is_ok()
    }

    /// Does all that can be done without time passing.
    pub(super) fn run_until_idle(&mut self) {
        for _ in 0..100_000 {
            self.rig.catch_up(&self.process.store).unwrap();
            let mut worked = self.project() | self.advance() | self.run_read_task() | self.churn();
            for index in 0..ROLES.len() {
                worked |= self.act(index);
            }
            if !worked {
                return;
            }
        }
        panic!("the core is busy without end");
    }

    /// Frees the disk, and goes on until the core has nothing to do in the near future.
    pub(super) fn quiesce(&mut self) {
        if self.rig.has_died() {
            self.crash();
        }
        self.rig.die_after(None);
        self.rig.limit_free_bytes(None);
        for _ in 0..100_000 {
            self.run_until_idle();
            self.model.disk_may_be_full = false;
            match self.process.driver.core().next_deadline() {
                Some(at) if at <= self.model.now + BACKOFF_MS => self.model.now = at,
                _ => {
                    for client in &self.process.clients {
                        let is_pull = |(action, _): &_| matches!(action, Action::Pull(.., 1..));
                        let is_served =
                            client.to_do.is_empty() && client.awaited.values().all(is_pull);
                        assert!(is_served, "stuck: {:?} {:?}", client.to_do, client.awaited);
                    }
                    let churn = &self.model.churn;
                    return assert!(churn.is_idle(), "stuck: {:?}", churn.to_do);
                }
            }
        }
        panic!("the core never comes to rest");
    }
}

impl Process {
    fn readable_dead_letters(&self, pair: QueuePair) -> Vec<((LaneId, Position), Bytes)> {
        let read = |location @ (lane, position)| {
            let records = self.store.peek(lane, position, Budget::records(1));
            let record = records.ok()?.pop()?;
            (record.position == position).then_some((location, record.payload))
        };
        let ready = probe::ready_positions(self.driver.core(), pair.dead().name());
        ready.into_iter().filter_map(read).collect()
    }
}
