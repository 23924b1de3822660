//! A test rig that replaces a store's threads and disk, so that a program can be simulated on top
//! of the store.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::disk::{Machine, SimulatedDisk, kind_of};
use super::media::{Content, Node};
use crate::maintenance::{Scope, Sweep};
use crate::offline::ClosedStore;
use crate::{CommitNumber, Fsync, GcThresholds, Options, Result, Store};

/// Two levels deep, so that a power cut can lose an ancestor directory of the store.
pub(super) const STORE_DIR: &str = "/data/store";

/// Longer than any run, so that the real clock never affects a result.
pub(super) const FOREVER: Duration = Duration::from_secs(1 << 20);

/// One of `choices`.
pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Draws options so small that every limit is hit often.
pub(super) fn options(random: &mut Rng, disk: &SimulatedDisk) -> Options {
    let policies = [
        Fsync::Always,
        Fsync::Always,
        Fsync::Never,
        Fsync::Interval(FOREVER),
        Fsync::Interval(Duration::ZERO),
    ];
    Options {
        fsync: pick(random, &policies),
        memory_bytes: 16 << 10,
        wal_file_bytes: pick(random, &[8 << 10, 32 << 10, 64 << 10, 128 << 10]),
        segment_bytes: pick(random, &[1 << 10, 8 << 10, 32 << 10, 256 << 10]),
        reserve_bytes: pick(random, &[0, 32 << 10]),
        gc: GcThresholds {
            live_percent: pick(random, &[50, 90]),
            records: 8,
            bytes: 16 << 10,
            age: FOREVER,
        },
        replicated: false,
        retention_bytes: pick(random, &[0, 64 << 10, 1 << 20]),
        disk: Arc::new(disk.clone()),
    }
}

pub(super) fn checkpoint(random: &mut Rng, store: &Store) -> Result<()> {
    let submitted = store.engine.state.lock().commits.progress().submitted;
    let recent = submitted.0.saturating_sub(random.u64(..8));
    let scope = Scope {
        before: CommitNumber(pick(random, &[0, recent, u64::MAX])),
        spill: random.bool(),
        max_queues: pick(random, &[None, None, Some(1)]),
        trim_wal: random.u8(..4) == 0,
    };
    store
        .engine
        .maintain(|jobs, engine| jobs.checkpoint(engine, scope))
        .map(drop)
}

pub(super) fn sweep(random: &mut Rng, store: &Store) -> Result<()> {
    let now = Instant::now();
    let sweeps = [
        Sweep::Due(now + FOREVER / 2),
        Sweep::Due(now + 2 * FOREVER),
        Sweep::Flags,
        Sweep::Everything,
    ];
    let sweep = pick(random, &sweeps);
    store
        .engine
        .maintain(|jobs, engine| jobs.sweep(engine, sweep))
}

/// A seeded disk, and the settings of the store on it. Every commit is synced before it is applied.
pub struct Rig {
    random: Rng,
    disk: SimulatedDisk,
    options: Options,
}

impl Rig {
    /// Has the store opened as a replica.
    pub fn replicated(mut self) -> Self {
        self.options.replicated = true;
        self.options.wal_file_bytes = 128 << 10;
        self
    }

    /// A rig with an empty disk of 1 GiB.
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
            wal_file_bytes: 512 << 10,
            reserve_bytes: 128 << 10,
            ..options(&mut random, &disk)
        };
        Self {
            random,
            disk,
            options,
        }
    }

    /// A disk with these files in the store's directory, and settings that suit a very small store.
    pub fn with_files(files: &[(String, Vec<u8>)]) -> Self {
        let mut rig = Self::new(Rng::with_seed(0));
        rig.options.wal_file_bytes = 64 << 10;
        rig.options.segment_bytes = 256 << 10;
        rig.options.reserve_bytes = 0;
        let mut machine = rig.disk.machine();
        let media = &mut machine.media;
        for (name, bytes) in files {
            let path = format!("{STORE_DIR}/{name}");
            for (end, _) in path.match_indices('/').skip(1) {
                media.relink(vec![(path[..end].to_owned(), Some(Node::Directory))]);
            }
            media.relink(vec![(path, Some(Node::File(media.contents.len())))]);
            media.contents.push(Content::durable(bytes.clone()));
        }
        media.sync_all();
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

    /// Locks the store's directory, for a check or a repair.
    pub fn lock(&self) -> Result<ClosedStore> {
        ClosedStore::lock(STORE_DIR, self.options.clone())
    }

    /// Opens the store, in which nothing happens unless it is stepped.
    pub fn open(&self) -> Result<Store> {
        Store::open_without_threads(Path::new(STORE_DIR), self.options.clone())
    }

    /// The number that the next durable commit gets.
    pub fn next_commit(store: &Store) -> CommitNumber {
        store
            .engine
            .state
            .lock()
            .commits
            .progress()
            .submitted
            .next()
    }

    /// Does one of the things that the store's threads might do next.
    pub fn step(&mut self, store: &Store) -> Result<()> {
        let engine = &store.engine;
        let needs_flush = engine.state.lock().pressure.is_over_memory();
        match self.random.u8(..16) {
            0 => sweep(&mut self.random, store),
            1 => checkpoint(&mut self.random, store),
            2..6 if needs_flush => checkpoint(&mut self.random, store),
            2..9 => self.write_some(store),
            _ => engine.write_pending(),
        }
    }

    /// Writes one group, which may leave out the last few pending commits.
    pub fn write_some(&mut self, store: &Store) -> Result<()> {
        let late = pick(&mut self.random, &[0, 1, 1, 1, 2, 3]);
        let engine = &store.engine;
        engine
            .write_and_sync(&mut engine.state.lock(), late)
            .map(drop)
    }

    /// Applies every pending commit, and checkpoints if memory or disk space is short.
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        store.engine.write_pending()?;
        let state = store.engine.state.lock();
        let needs_flush =
            state.pressure.is_over_memory() || state.pressure.usable_bytes() < 1 << 20;
        drop(state);
        let scope = Scope {
            spill: true,
            ..Scope::all_durable()
        };
        if needs_flush {
            store.maintain(|jobs, engine| jobs.checkpoint(engine, scope))?;
        }
        Ok(())
    }

    /// Ensures that a wait for the pending commits cannot block. It would block forever if the WAL
    /// ran out of space, since no maintenance thread runs.
    pub fn prepare_to_wait(&self, store: &Store) -> Result<()> {
        let state = store.engine.state.lock();
        let fits = state.pressure.memory_of(true) < self.options.wal_file_bytes / 8;
        let has_space = fits && state.ring.has_spare();
        drop(state);
        if !has_space {
            store.engine.write_pending()?;
        }
        Ok(())
    }

    /// Lets another program take all but `bytes` of the free space. `None` gives the space back.
    pub fn limit_free_bytes(&self, bytes: Option<u64>) {
        let mut machine = self.disk.machine();
        machine.external_bytes = 0;
        machine.external_bytes =
            bytes.map_or(0, |bytes| machine.free_bytes().saturating_sub(bytes));
    }

    /// Makes the process die after this many more I/O steps. `None` cancels that.
    pub fn die_after(&self, steps: Option<u32>) {
        self.disk.machine().steps_left = steps;
    }

    /// Whether the process has died. All I/O fails from then on.
    pub fn has_died(&self) -> bool {
        self.disk.machine().dead
    }

    /// Ends the process that holds the store. What it wrote stays in the page cache.
    pub fn kill<T>(&self, process: T) {
        self.disk.kill(process);
    }

    /// Cuts the power, which loses a random part of what was not synced.
    pub fn cut_power(&self) {
        self.disk.cut_power();
    }

    /// Flips a bit of `payload` wherever a segment has it, and returns whether any has.
    pub fn damage(&self, payload: &[u8]) -> bool {
        let media = &mut self.disk.machine().media;
        media.sync_all();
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
