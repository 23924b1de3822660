//! Steps a store through random work, in place of its callers and both background threads.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::disk::{CallSite, Machine, SimulatedDisk};
use super::inspection;
use super::model::History;
use super::replica::Replica;
use super::rig::{self, FOREVER, STORE_DIR, pick};
use super::workload::Workload;
use crate::group_commit::WriteOutcome;
use crate::{Budget, CommitNumber, Error, Options, Position, Result, Store};

pub(super) struct Driver {
    pub random: Rng,
    pub disk: SimulatedDisk,
    pub options: Options,
    pub history: History,
    pub workload: Workload,
    /// `None` unless the store is replicated.
    pub replica: Option<Replica>,
    /// No later attachment has been released.
    pub released: CommitNumber,
    /// The digest that the store has had at some of its commits.
    pub digests: BTreeMap<CommitNumber, u64>,
}

impl Driver {
    pub(super) fn new(seed: u64, ignored_sync: Option<CallSite>) -> Self {
        crate::format::SALTS.set(Rng::with_seed(seed));
        let mut random = Rng::with_seed(!seed);
        let disk = SimulatedDisk::new(Machine {
            random: random.fork(),
            capacity: pick(&mut random, &[600 << 10, 16 << 20, 16 << 20]),
            can_allocate: random.u8(..8) > 0,
            has_volume: random.bool(),
            ignored_sync,
            ..Machine::default()
        });
        Self {
            options: rig::options(&mut random, &disk),
            workload: Workload::new(random.fork()),
            history: History::default(),
            replica: None,
            released: CommitNumber::default(),
            digests: BTreeMap::new(),
            random,
            disk,
        }
    }

    pub(super) fn note(&self, event: &'static str, subject: &'static str) {
        self.disk.machine().events.note(event, subject);
    }

    pub(super) fn open(&self) -> Result<Store> {
        let options = Options {
            replicated: self.replica.is_some(),
            ..self.options.clone()
        };
        Store::open_without_threads(Path::new(STORE_DIR), options)
    }

    /// Interleaves WAL writes with maintenance jobs, until the process ends.
    pub(super) fn interleave(&self, store: &Store) {
        let engine = store.engine.clone();
        self.disk.machine().other_thread = Some(Arc::new(move || {
            let may_run = engine.maintenance.is_locked() && !engine.sync_lock.is_locked();
            let state = engine
                .state
                .try_lock()
                .filter(|state| may_run && !state.closing);
            state.is_some_and(|mut state| {
                matches!(engine.write_group(&mut state), Ok(WriteOutcome::Advanced))
            })
        }));
    }

    pub(super) fn kill(&self, store: Option<Store>) {
        self.disk.kill(store);
    }

    /// Runs one random operation, and returns its name and its outcome.
    pub(super) fn step(&mut self, store: &Store) -> (&'static str, Result<()>) {
        let engine = &store.engine;
        let step = match self
            .random
            .u8(..if self.replica.is_some() { 136 } else { 103 })
        {
            0..40 => ("submit", self.submit(store)),
            // The write stage may run again before the sync stage.
            40..45 => (
                "write",
                engine
                    .run_write_stage(&mut engine.state.lock(), 0)
                    .map(drop),
            ),
            45..56 => (
                "write",
                engine.write_group(&mut engine.state.lock()).map(drop),
            ),
            56..62 => {
                let next =
                    engine.do_due_work(&mut engine.state.lock(), Instant::now() + 2 * FOREVER);
                ("write", next.map(drop))
            }
            62..70 => ("drain", engine.write_pending()),
            70..72 => ("sync", sync(store)),
            72..82 => ("checkpoint", rig::checkpoint(&mut self.random, store)),
            82..84 => {
                let grow = self.random.bool();
                let outcome = engine.maintain(|jobs, engine| jobs.replenish_wal(engine, grow));
                ("replenish", outcome.map(drop))
            }
            84 => {
                let outcome = engine.maintain(|jobs, engine| jobs.grow_wal(engine));
                ("replenish", outcome.map(drop))
            }
            85..92 => ("sweep", self.sweep(store)),
            92..100 => ("read", self.read(store)),
            100..102 => {
                let through = CommitNumber(self.random.u64(..=self.history.last().0));
                self.released = self.released.max(through);
                store.release_attachments(through);
                ("release", Ok(()))
            }
            102 => {
                self.history.reset_volatile_state();
                ("reset", store.reset_volatile_state())
            }
            _ => self.step_replica(store),
        };
        self.catch_up(store);
        step
    }

    /// Advances the model to the last commit that the store has applied.
    pub(super) fn catch_up(&mut self, store: &Store) {
        self.history
            .apply_through(store.engine.state.lock().commits.applied());
        if self.random.u8(..4) == 0 {
            self.check_digest(store.digest());
        }
    }

    /// Asserts that a commit always leads to the same digest.
    pub(super) fn check_digest(&mut self, (applied, digest): (CommitNumber, u64)) {
        assert_eq!(
            *self.digests.entry(applied).or_insert(digest),
            digest,
            "at commit {applied}"
        );
    }

    pub(super) fn submit(&mut self, store: &Store) -> Result<()> {
        let (commit, operations) = self
            .workload
            .commit(store, &self.history.submitted, &self.disk);
        let submitted = match &mut self.replica {
            Some(replica) => replica.propose(store, commit, &mut self.random),
            None => store.submit(commit).map(|receipt| receipt.number()),
        };
        match submitted {
            Ok(number) => assert_eq!(number, self.history.submit(operations)),
            Err(Error::DiskFull(_)) => self.note("refused", "append"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn sweep(&mut self, store: &Store) -> Result<()> {
        let maintenance = &store.engine.maintenance;
        let segments = || maintenance.lock().manifest().segments().count();
        let before = segments();
        rig::sweep(&mut self.random, store)?;
        if segments() < before {
            self.note("merged", ".seg");
        }
        Ok(())
    }

    fn read(&mut self, store: &Store) -> Result<()> {
        let Some((&id, lane)) = self.random.choice(&self.history.visible.lanes) else {
            return Ok(());
        };
        let from = Position(self.random.u64(..=lane.end.0));
        let budget = Budget {
            records: self.random.usize(1..20),
            bytes: pick(&mut self.random, &[1, 1000, 1 << 20]),
        };
        let read = store.read(id, from, budget)?;
        let expected = lane.records.range(from..).map(|(_, record)| record);
        inspection::check_records(
            id,
            &read,
            expected.take(read.len().clamp(1, budget.records)),
        );
        Ok(())
    }
}

/// `Store::sync` would block for ever if the WAL had no space, since no maintenance thread runs.
fn sync(store: &Store) -> Result<()> {
    store.engine.write_pending()?;
    let is_flushed = store.engine.state.lock().commits.is_flushed();
    if is_flushed { store.sync() } else { Ok(()) }
}
