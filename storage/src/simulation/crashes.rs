//! Crashes a store repeatedly, and checks each recovery against the durability guarantee.

use std::path::Path;

use super::disk::{CallSite, Machine};
use super::driver::Driver;
use super::inspection::{self, STORE_DIR};
use super::replica::Replica;
use super::rig::{self, pick};
use super::{EventCounts, explore, repairs};
use crate::{CommitNumber, Error, Fsync, Store};

const RESTARTS: usize = 12;

/// The commits that a recovery has to find.
#[derive(Default)]
struct Guarantee {
    after_kill: CommitNumber,
    after_power_cut: CommitNumber,
    /// The store has been opened before, so opening it needs no space.
    exists: bool,
}

struct Crashes {
    driver: Driver,
    guarantee: Guarantee,
    /// The directory is in format 1, or a crash has interrupted its migration.
    is_migrating: bool,
}

pub(super) fn simulate(seed: u64, ignored_sync: Option<CallSite>) -> Machine {
    let mut crashes = Crashes {
        driver: Driver::new(seed, ignored_sync),
        guarantee: Guarantee::default(),
        is_migrating: false,
    };
    let driver = &mut crashes.driver;
    match driver.random.u8(..5) {
        0 | 1 => driver.replica = Some(Replica::new()),
        2 => driver.workload.attaches = false,
        _ => {}
    }
    for _ in 0..RESTARTS {
        let store = crashes.recover();
        crashes.live(store);
    }
    let store = crashes.recover();
    crashes.driver.kill(Some(store));
    std::mem::take(&mut crashes.driver.disk.machine())
}

impl Crashes {
    /// Sets the faults to come, and the step at which the process dies.
    fn inject_faults(&mut self, steps: u32) {
        let mut machine = self.driver.disk.machine();
        let random = &mut self.driver.random;
        machine.steps_left = Some(random.u32(..steps));
        machine.fault_odds = pick(random, &[None, None, Some(60), Some(400)]);
        (machine.faults, machine.shortages) = (0, 0);
    }

    /// Lets another program fill the disk, nearly fill it, or free its space.
    fn vary_external_bytes(&mut self) {
        let mut machine = self.driver.disk.machine();
        machine.external_bytes = match self.driver.random.u8(..6) {
            0 | 1 if self.guarantee.exists => machine.capacity,
            2 if self.guarantee.exists => (machine.external_bytes + machine.free_bytes())
                .saturating_sub(self.driver.random.u64(..100 << 10)),
            _ => 0,
        };
    }

    fn crash(&mut self, store: Option<Store>, during: &'static str) {
        self.driver.kill(store);
        self.driver.note(
            "crashes",
            if self.is_migrating {
                "migration"
            } else {
                during
            },
        );
        if self.driver.random.bool() {
            self.cut_power();
        }
    }

    fn cut_power(&mut self) {
        self.driver.disk.cut_power();
        self.driver.note("cut", "power");
        self.guarantee.after_kill = self.guarantee.after_power_cut;
    }

    fn recover(&mut self) -> Store {
        let driver = &mut self.driver;
        if self.guarantee.exists && !driver.workload.attaches && driver.random.bool() {
            driver.downgrade();
            self.is_migrating = true;
        }
        let checked = self
            .guarantee
            .exists
            .then(|| repairs::verify(Path::new(STORE_DIR), &driver.options));
        let store = loop {
            self.vary_external_bytes();
            if self.driver.random.u8(..4) == 0 {
                self.driver.options = rig::options(&mut self.driver.random, &self.driver.disk);
            }
            let has_faults = self.driver.random.u8(..3) == 0;
            if has_faults {
                self.inject_faults(80);
            }
            match self.driver.open() {
                Ok(store) if !self.driver.disk.machine().dead => break store,
                Ok(store) => self.crash(Some(store), "recovery"),
                Err(error) => {
                    let machine = self.driver.disk.machine();
                    let is_expected = has_faults && machine.faults + machine.shortages > 0;
                    drop(machine);
                    assert!(
                        is_expected && matches!(error, Error::Io { .. } | Error::Poisoned(_)),
                        "cannot open: {error}"
                    );
                    self.crash(None, "recovery");
                }
            }
        };
        let mut machine = self.driver.disk.machine();
        (machine.steps_left, machine.fault_odds) = (None, None);
        if machine.free_bytes() == 0 {
            machine.events.note("opened", "full disk");
        }
        drop(machine);
        self.check_recovery(&store);
        if let Some(digest) = checked.filter(|(last, _)| *last == store.digest().0) {
            self.driver.check_digest(digest);
        }
        self.is_migrating = false;
        store
    }

    fn check_recovery(&mut self, store: &Store) {
        let driver = &mut self.driver;
        let progress = store.progress().unwrap();
        let recovered = progress.submitted;
        if driver.replica.is_some() && driver.check_replica(store) {
            self.guarantee.after_kill = recovered;
        }
        let allowed = self.guarantee.after_kill..=driver.history.last();
        assert!(
            allowed.contains(&recovered),
            "recovered commit {recovered}, outside {allowed:?}"
        );
        if recovered < driver.history.last() {
            driver.note("took back", "commits");
        }
        driver.history.recover(progress.reached, recovered);
        driver.digests.split_off(&recovered.next());
        driver.check_digest(store.digest());
        assert!(store.last_released_attachment() <= driver.released);
        self.guarantee = Guarantee {
            after_kill: recovered,
            after_power_cut: recovered,
            exists: true,
        };

        inspection::check_status(store, &driver.history);
        let reports = inspection::read_back(store, &driver.history.visible);
        assert!(reports.is_empty(), "a crash did damage: {reports:?}");
        let kinds = [".wal", ".seg", ".sum", ".tmp", "scratch"];
        let maintenance = store.engine.maintenance.lock();
        let manifest = maintenance.manifest();
        // A recovery that uses the reserve may run out of space, and leave garbage for the next
        // checkpoint.
        if manifest.garbage.is_empty() {
            inspection::check_files(manifest, &driver.disk, &kinds);
        }
    }

    /// Runs the workload until a crash or a clean stop.
    fn live(&mut self, store: Store) {
        if self.driver.random.bool() {
            self.driver.disk.machine().external_bytes = 0;
        }
        if self.driver.random.bool() {
            self.driver.interleave(&store);
        }
        self.inject_faults(700);
        for _ in 0..pick(&mut self.driver.random, &[0, 4, 30, 100, 100]) {
            if self.driver.random.u8(..40) == 0 {
                self.vary_external_bytes();
            }
            let shortages = self.driver.disk.machine().shortages;
            let (step, outcome) = self.driver.step(&store);
            if let Err(error) = outcome {
                self.check_error(&error, shortages);
            }
            if self.driver.disk.machine().dead || store.progress().is_err() {
                assert!(
                    self.driver.disk.machine().faults > 0,
                    "{:?}",
                    store.progress()
                );
                self.update_guarantee(&store);
                return self.crash(Some(store), step);
            }
        }
        if self.driver.random.bool() {
            return self.stop(store);
        }
        self.update_guarantee(&store);
        self.crash(Some(store), "rest");
    }

    fn stop(&mut self, store: Store) {
        self.inject_faults(150);
        let closed = store.close();
        self.driver.catch_up(&store);
        self.update_guarantee(&store);
        let machine = self.driver.disk.machine();
        let faults = machine.faults;
        let shortages = machine.shortages;
        drop(machine);
        match &closed {
            Ok(()) if self.driver.replica.is_some() => {}
            Ok(()) => self.guarantee.after_power_cut = self.driver.history.last(),
            // Only a shortage kept the last commits out of the WAL. The commits before them are
            // durable.
            Err(error) if faults == 0 => {
                assert!(shortages > 0, "cannot close: {error}");
                self.guarantee.after_power_cut = self.guarantee.after_kill;
            }
            Err(_) => {}
        }
        if faults + shortages > 0 || store.progress().unwrap().reached < self.driver.history.last()
        {
            return self.crash(Some(store), "close");
        }
        self.driver.kill(Some(store));
        self.driver.note("stopped", "cleanly");
        self.cut_power();
        inspection::check_flags(
            &self.driver.options,
            &self.driver.disk,
            &self.driver.history.visible,
        );
    }

    fn update_guarantee(&mut self, store: &Store) {
        let progress = store.engine.state.lock().commits.progress();
        let guarantee = &mut self.guarantee;
        guarantee.after_kill = progress.reached.max(progress.synced);
        guarantee.after_power_cut = match self.driver.options.fsync {
            Fsync::Always => guarantee.after_kill,
            Fsync::Interval(_) | Fsync::Never => progress.synced,
        };
        let attached = self.driver.history.visible.attachments.keys().next_back();
        assert!(
            attached.is_none_or(|&commit| commit <= progress.synced),
            "an attachment is applied before its sync"
        );
        if let Some(last) = self
            .driver
            .replica
            .as_ref()
            .and_then(|replica| replica.may_end_at)
        {
            guarantee.after_kill = guarantee.after_kill.min(last);
            guarantee.after_power_cut = guarantee.after_power_cut.min(last);
        }
    }

    /// Asserts that an injected fault or a shortage explains the error.
    fn check_error(&self, error: &Error, earlier_shortages: u64) {
        let machine = self.driver.disk.machine();
        let is_expected = match error {
            Error::Poisoned(_) => machine.faults > 0,
            Error::Io { .. } | Error::DiskFull(_) => {
                machine.faults > 0 || machine.shortages > earlier_shortages
            }
            _ => false,
        };
        assert!(is_expected, "{error}");
    }
}

fn run_crashes(crashes: u64) {
    let expected: &[(_, &[_])] = &[
        (
            "crashes",
            &[
                "write",
                "drain",
                "checkpoint",
                "replenish",
                "sweep",
                "rest",
                "close",
                "recovery",
                "migration",
                "truncate",
                "vote",
                "install",
            ],
        ),
        (
            "died in",
            &[
                "create",
                "open",
                "read",
                "write",
                "allocate",
                "sync",
                "sync directory",
                "remove",
            ],
        ),
        (
            "died at",
            &[".wal", ".seg", ".tmp", "manifest", "scratch", "directory"],
        ),
        (
            "failed",
            &["create", "open", "read", "write", "sync", "remove"],
        ),
        // Commits larger than a WAL file; WAL files recycled after one; a manifest that grew.
        ("allocate", &[".wal", "manifest"]),
        ("truncate", &[".wal", ".seg"]),
        // Spills, torn ends of the WAL, sparse indexes, GC.
        ("write", &["scratch", "quarantine", ".sum"]),
        ("rename", &[".tmp", "scratch"]),
        ("interleaved", &["write"]),
        ("merged", &[".seg"]),
        ("remove", &[".wal", "reserve"]),
        ("refused", &["append"]),
        ("opened", &["full disk"]),
        ("took back", &["commits"]),
        ("stopped", &["cleanly"]),
        ("held", &["entries"]),
        ("truncated", &["a group"]),
        ("read", &["retained entries"]),
        ("installed", &["a snapshot"]),
    ];
    explore(
        |seed| simulate(seed, None).events,
        ("crashes", crashes),
        expected,
    );
}

#[test]
fn a_store_keeps_its_promises_through_crashes() {
    run_crashes(2000);
}

#[test]
#[ignore = "long; run it with --release"]
fn a_store_keeps_its_promises_through_100_000_crashes() {
    run_crashes(100_000);
}

/// With this seed, a truncation applies a commit that sets a mark beyond its lane's end.
#[test]
fn which_marks_are_stale_does_not_depend_on_what_a_truncation_applies() {
    assert!(simulate(601, None).events.has("held", "entries"));
}

#[test]
fn a_seed_replays_to_the_same_bytes() {
    for seed in 0..3 {
        let [first, second]: [(EventCounts, Vec<_>); 2] = [(); 2].map(|()| {
            let machine = simulate(seed, None);
            let files = machine
                .media
                .files()
                .map(|(_, bytes)| bytes.to_vec())
                .collect();
            (machine.events, files)
        });
        assert_eq!(first.0.0, second.0.0);
        assert!(first.1 == second.1, "seed {seed} left other files");
    }
}
