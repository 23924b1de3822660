//! Steps a store through random work, in the place of its callers and both of its threads.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::disk::{Machine, SimulatedDisk, Site};
use super::inspection;
use super::model::History;
use super::rig::{self, AGES, FOLDER, pick};
use super::workload::Workload;
use crate::pipeline::Step;
use crate::{Budget, Error, Options, Position, Result, Store};

pub(super) struct Run {
    pub random: Rng,
    pub disk: SimulatedDisk,
    pub options: Options,
    pub history: History,
    workload: Workload,
}

impl Run {
    pub(super) fn new(seed: u64, ignored_sync: Option<Site>) -> Self {
        crate::format::SALTS.set(Rng::with_seed(seed));
        let mut random = Rng::with_seed(!seed);
        let disk = SimulatedDisk::new(Machine {
            random: random.fork(),
            capacity: pick(&mut random, &[600 << 10, 16 << 20, 16 << 20]),
            can_allocate: random.u8(..8) > 0,
            ignored_sync,
            ..Machine::default()
        });
        Self {
            options: rig::options(&mut random, &disk),
            workload: Workload::new(random.fork()),
            history: History::default(),
            random,
            disk,
        }
    }

    pub(super) fn note(&self, event: &'static str, subject: &'static str) {
        self.disk.machine().tally.note(event, subject);
    }

    pub(super) fn open(&self) -> Result<Store> {
        Store::open_without_threads(Path::new(FOLDER), self.options.clone())
    }

    /// Has the log's writer work in the middle of maintenance jobs, until the process ends.
    pub(super) fn interleave(&self, store: &Store) {
        let engine = store.engine.clone();
        self.disk.machine().interloper = Some(Arc::new(move || {
            let may_run = engine.maintenance.is_locked() && !engine.sync_turn.is_locked();
            let state = engine
                .state
                .try_lock()
                .filter(|state| may_run && !state.closing);
            state.is_some_and(|mut state| {
                matches!(engine.write_group(&mut state), Ok(Step::Advanced))
            })
        }));
    }

    pub(super) fn kill(&self, store: Option<Store>) {
        self.disk.kill(store);
    }

    /// Does one thing, and returns its name and its outcome.
    pub(super) fn step(&mut self, store: &Store) -> (&'static str, Result<()>) {
        let engine = &store.engine;
        let step = match self.random.u8(..100) {
            0..40 => ("submit", self.submit(store)),
            40..56 => (
                "write",
                engine.write_group(&mut engine.state.lock()).map(drop),
            ),
            56..62 => {
                let turn = engine.take_turn(&mut engine.state.lock(), Instant::now() + 2 * AGES);
                ("write", turn.map(drop))
            }
            62..70 => ("drain", engine.drain_pipeline()),
            70..72 => ("sync", engine.drain_pipeline().and_then(|()| store.sync())),
            72..82 => ("checkpoint", rig::checkpoint(&mut self.random, store)),
            82..84 => {
                let grow = self.random.bool();
                (
                    "supply",
                    engine
                        .maintain(|jobs, engine| jobs.supply_log(engine, grow))
                        .map(drop),
                )
            }
            84 => (
                "supply",
                engine
                    .maintain(|jobs, engine| jobs.grow_log(engine))
                    .map(drop),
            ),
            85..92 => ("sweep", self.sweep(store)),
            _ => ("read", self.read(store)),
        };
        self.catch_up(store);
        step
    }

    /// Shows in the model what the store has reached.
    pub(super) fn catch_up(&mut self, store: &Store) {
        self.history
            .reach(store.engine.state.lock().pipeline.progress.reached);
    }

    fn submit(&mut self, store: &Store) -> Result<()> {
        let (commit, operations) = self
            .workload
            .commit(store, &self.history.submitted, &self.disk);
        match store.submit(commit) {
            Ok(receipt) => assert_eq!(receipt.number(), self.history.submit(operations)),
            Err(Error::DiskFull(_)) => self.note("refused", "append"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn sweep(&mut self, store: &Store) -> Result<()> {
        let segments = || {
            let manifest = &store.engine.maintenance.lock().manifest;
            let lanes = manifest.queues.values().flat_map(|queue| &queue.lanes);
            lanes.map(|lane| lane.segments.len()).sum::<usize>()
        };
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
