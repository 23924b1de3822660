//! Stands in for a store's threads and its machine, so that a program can be simulated on top of it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::disk::{Machine, SimulatedDisk, kind_of};
use super::media::{Content, Node};
use crate::maintenance::{Scope, Sweep};
use crate::offline::ClosedStore;
use crate::{CommitNumber, Fsync, GcThresholds, Options, Result, Store};

/// Two levels, so that a power cut can forget a folder above the store.
pub(super) const FOLDER: &str = "/data/store";

/// Longer than any run, so that the real clock decides nothing.
pub(super) const AGES: Duration = Duration::from_secs(1 << 20);

/// One of `choices`.
pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Small enough for every limit to be met all the time.
pub(super) fn options(random: &mut Rng, disk: &SimulatedDisk) -> Options {
    let policies = [
        Fsync::Always,
        Fsync::Always,
        Fsync::Never,
        Fsync::Interval(AGES),
        Fsync::Interval(Duration::ZERO),
    ];
    Options {
        fsync: pick(random, &policies),
        memory_bytes: 16 << 10,
        wal_file_bytes: pick(random, &[8 << 10, 16 << 10, 32 << 10, 64 << 10]),
        segment_bytes: pick(random, &[1 << 10, 8 << 10, 32 << 10, 256 << 10]),
        reserve_bytes: pick(random, &[0, 32 << 10]),
        gc: GcThresholds {
            live_percent: pick(random, &[50, 90]),
            records: 8,
            bytes: 16 << 10,
            age: AGES,
        },
        disk: Arc::new(disk.clone()),
    }
}

pub(super) fn checkpoint(random: &mut Rng, store: &Store) -> Result<()> {
    let submitted = store.engine.state.lock().pipeline.progress.submitted;
    let recent = submitted.0.saturating_sub(random.u64(..8));
    let scope = Scope {
        before: CommitNumber(pick(random, &[0, recent, u64::MAX])),
        spill: random.bool(),
        max_lanes: pick(random, &[None, None, Some(1)]),
        trim_log: random.u8(..4) == 0,
    };
    store
        .engine
        .maintain(|jobs, engine| jobs.checkpoint(engine, scope))
        .map(drop)
}

pub(super) fn sweep(random: &mut Rng, store: &Store) -> Result<()> {
    let now = Instant::now();
    let sweeps = [
        Sweep::Settled(now + AGES / 2),
        Sweep::Settled(now + 2 * AGES),
        Sweep::Flags,
        Sweep::Everything,
    ];
    let sweep = pick(random, &sweeps);
    store
        .engine
        .maintain(|jobs, engine| jobs.sweep(engine, sweep))
}

/// A seeded disk, and the settings of the store on it. Every commit is synced before it is reached.
pub struct Rig {
    random: Rng,
    disk: SimulatedDisk,
    options: Options,
}

impl Rig {
    /// An empty disk with room to spare.
    pub fn new(mut random: Rng) -> Self {
        crate::format::SALTS.set(Rng::with_seed(random.u64(..)));
        let disk = SimulatedDisk::new(Machine {
            random: random.fork(),
            capacity: 1 << 30,
            can_allocate: true,
            ..Machine::default()
        });
        let options = Options {
            fsync: Fsync::Always,
            memory_bytes: pick(&mut random, &[16 << 10, 64 << 10]),
            wal_file_bytes: 128 << 10,
            reserve_bytes: 128 << 10,
            ..options(&mut random, &disk)
        };
        Self {
            random,
            disk,
            options,
        }
    }

    /// A disk with these files in the store's folder, and settings that suit a very small store.
    pub fn with_files(files: &[(String, Vec<u8>)]) -> Self {
        let mut rig = Self::new(Rng::with_seed(0));
        rig.options.wal_file_bytes = 16 << 10;
        rig.options.segment_bytes = 256 << 10;
        rig.options.reserve_bytes = 0;
        let mut machine = rig.disk.machine();
        let media = &mut machine.media;
        for (name, bytes) in files {
            let path = format!("{FOLDER}/{name}");
            for (end, _) in path.match_indices('/').skip(1) {
                media.relink(vec![(path[..end].to_owned(), Some(Node::Folder))]);
            }
            media.relink(vec![(path, Some(Node::File(media.contents.len())))]);
            media.contents.push(Content::durable(bytes.clone()));
        }
        media.settle();
        drop(machine);
        rig
    }

    /// Every file on the disk, with its path.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let machine = self.disk.machine();
        let files = machine.media.files();
        files
            .map(|(path, bytes)| (path.to_owned(), bytes.to_vec()))
            .collect()
    }

    /// The store's folder, for a check or a repair.
    pub fn lock(&self) -> Result<ClosedStore> {
        ClosedStore::lock(FOLDER, self.options.clone())
    }

    /// Opens the store, in which nothing happens unless it is stepped.
    pub fn open(&self) -> Result<Store> {
        Store::open_without_threads(Path::new(FOLDER), self.options.clone())
    }

    /// The number that the next durable commit gets.
    pub fn next_commit(store: &Store) -> CommitNumber {
        store.engine.state.lock().pipeline.progress.submitted.next()
    }

    /// Does one of the things that the store's threads might do next.
    pub fn step(&mut self, store: &Store) -> Result<()> {
        let engine = &store.engine;
        let is_pressed = engine.state.lock().pressure.is_over_memory();
        match self.random.u8(..16) {
            0 => sweep(&mut self.random, store),
            1 => checkpoint(&mut self.random, store),
            2..6 if is_pressed => checkpoint(&mut self.random, store),
            2..9 => self.write_some(store),
            _ => engine.drain_pipeline(),
        }
    }

    /// Writes the pending commits, perhaps but for the last few.
    pub fn write_some(&mut self, store: &Store) -> Result<()> {
        let late = pick(&mut self.random, &[0, 1, 1, 1, 2, 3]);
        store.engine.write_group_without(late).map(drop)
    }

    /// Reaches every commit, and makes room for more.
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        store.engine.drain_pipeline()?;
        let state = store.engine.state.lock();
        let is_pressed = state.pressure.is_over_memory() || state.pressure.room < 1 << 20;
        drop(state);
        let scope = Scope {
            spill: true,
            ..Scope::all_durable()
        };
        match is_pressed {
            true => store.maintain(|jobs, engine| jobs.checkpoint(engine, scope).map(drop)),
            false => Ok(()),
        }
    }

    /// Makes sure that waiting for the pending commits cannot block, which it would if the log ran out.
    pub fn prepare_to_wait(&self, store: &Store) -> Result<()> {
        let state = store.engine.state.lock();
        let fits = state.pressure.memory_of(true) < self.options.wal_file_bytes / 2;
        let has_room = fits && !state.ring.spares.is_empty();
        drop(state);
        match has_room {
            true => Ok(()),
            false => store.engine.drain_pipeline(),
        }
    }

    /// Has another program take all but `bytes` of the disk, or with `None` give it all back.
    pub fn leave_room(&self, bytes: Option<u64>) {
        let mut machine = self.disk.machine();
        machine.outsider_bytes = 0;
        machine.outsider_bytes =
            bytes.map_or(0, |bytes| machine.free_bytes().saturating_sub(bytes));
    }

    /// Has the process die after this many more steps of I/O, or with `None` live on.
    pub fn die_after(&self, steps: Option<u32>) {
        self.disk.machine().steps_left = steps;
    }

    /// Whether it has. All I/O fails from then on.
    pub fn has_died(&self) -> bool {
        self.disk.machine().dead
    }

    /// Ends the process that holds the store. What it wrote stays in the page cache.
    pub fn kill<T>(&self, process: T) {
        self.disk.kill(process);
    }

    /// Loses any part of what was not synced.
    pub fn cut_power(&self) {
        self.disk.cut_power();
    }

    /// Flips a bit of `payload` wherever a queue file has it, and returns whether any has.
    pub fn damage(&self, payload: &[u8]) -> bool {
        let media = &mut self.disk.machine().media;
        media.settle();
        let paths = media.names.keys().filter(|path| kind_of(path) == ".seg");
        let files: Vec<_> = paths.filter_map(|path| media.file(path)).collect();
        let mut is_hit = false;
        for file in files {
            let mut bytes = media.contents[file].cache.clone();
            while let Some(at) = bytes.windows(payload.len()).position(|one| one == payload) {
                bytes[at] ^= 1;
                is_hit = true;
            }
            media.contents[file] = Content::durable(bytes);
        }
        is_hit
    }
}
