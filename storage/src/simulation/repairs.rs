//! Tests the offline check, repair and compaction: on damaged stores in real directories, and under
//! crashes.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::damage::{Corruption, Fixture, snapshot};
use super::disk::{CallSite, Machine, kind_of};
use super::inspection::STORE_DIR;
use super::media::Media;
use super::oracle::{Oracle, Records};
use super::pick;
use super::{EventCounts, explore};
use crate::disk::OsDisk;
use crate::offline::{CheckedStore, ClosedStore, Cost, Finding};
use crate::{Budget, CommitNumber, Options, Position, Result, Store};

const ACTIONS: &[&str] = &[
    "flip", "zero", "wipe", "truncate", "remove", "swap", "orphan",
];

/// Checks on one thread, because the simulated disk draws random numbers in the order of the calls.
fn check(store: &ClosedStore) -> Result<CheckedStore<'_>> {
    thread_local! {
        static POOL: ThreadPool = ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    }
    POOL.with(|pool| pool.install(|| store.check(&())))
}

fn findings(dir: &Path, options: &Options) -> Vec<Finding> {
    let store = ClosedStore::lock(dir, options.clone()).unwrap();
    check(&store).unwrap().findings().to_vec()
}

/// Asserts that the check finds nothing, and returns the last applied commit with its digest.
pub(super) fn verify(dir: &Path, options: &Options) -> (CommitNumber, u64) {
    let store = ClosedStore::lock(dir, options.clone()).unwrap();
    let checked = check(&store).unwrap();
    assert!(
        checked.findings().is_empty(),
        "a crash looks like damage: {checked:?}"
    );
    (checked.last_commit(), checked.digest())
}

fn repair(dir: &Path, options: &Options) -> Result<()> {
    check(&ClosedStore::lock(dir, options.clone())?)?.repair(&[], &())
}

/// Returns the store's records, and whether all of them are below their lane's delivery mark.
fn served(dir: &Path, options: &Options) -> (Records, bool) {
    let store = Store::open_without_threads(dir, options.clone()).unwrap();
    let mut records = Records::new();
    let mut all_marked = true;
    for status in store.queues().into_iter().flat_map(|queue| queue.lanes) {
        let mut from = Position::MIN;
        while let batch @ [_, ..] = &store.read(status.lane, from, Budget::records(50)).unwrap()[..]
        {
            for record in batch {
                assert!(record.position >= from, "out of order in {:?}", status.lane);
                from = record.position + 1;
                records.insert((status.lane, record.position), record.payload.clone());
            }
        }
        all_marked &= status.delivery_mark >= from;
    }
    (records, all_marked)
}

/// A corrupted store, and the expected result of repairing it.
struct Case {
    corruption: Corruption,
    media: Media,
    expected: Records,
    matters: bool,
    /// With neither a manifest nor a clean stop, removed records may come back.
    is_exact: bool,
}

impl Case {
    fn draw(fixture: &mut Fixture, oracle: &Oracle) -> Self {
        let mut corruption = fixture.corrupt();
        let mut media = fixture.driver.disk.machine().media.clone();
        if fixture.driver.random.u8(..10) == 0 {
            media = fixture.intact.clone();
            corruption.action = "orphan";
            corruption.paths = vec![
                format!("{STORE_DIR}/manifest.0"),
                format!("{STORE_DIR}/manifest.1"),
            ];
            media.relink(
                corruption
                    .paths
                    .iter()
                    .map(|path| (path.clone(), None))
                    .collect(),
            );
        }
        media.sync_all();
        println!("{corruption:?}");
        fixture.driver.note("corruptions", corruption.action);
        let is_orphan = corruption.action == "orphan";
        Self {
            expected: oracle.survivors(fixture, &media),
            matters: is_orphan || oracle.matters(fixture, &media, &corruption),
            is_exact: !is_orphan || fixture.stopped_cleanly,
            corruption,
            media,
        }
    }

    fn check_outcome(&self, dir: &Path, options: &Options) {
        let left = findings(dir, options);
        assert!(left.is_empty(), "still damaged: {left:?}");
        let (mut records, all_marked) = served(dir, options);
        if !self.is_exact {
            assert!(all_marked, "a record that may have come back is not marked");
            records.retain(|key, _| self.expected.contains_key(key));
        }
        let differing = |a: &Records, b: &Records| -> Vec<_> {
            a.iter()
                .filter(|&(key, payload)| b.get(key) != Some(payload))
                .map(|(key, _)| *key)
                .collect()
        };
        let lost = differing(&self.expected, &records);
        let extra = differing(&records, &self.expected);
        assert!(
            lost.is_empty() && extra.is_empty(),
            "lost {lost:?}, gained {extra:?}"
        );
    }
}

/// Damages copies of one store, each in a real directory.
fn repair_real_directories(seed: u64) -> EventCounts {
    let mut fixture = Fixture::new(seed, None);
    let oracle = Oracle::new(&fixture);
    let whole = oracle.survivors(&fixture, &fixture.intact);
    let options = Options {
        disk: Arc::new(OsDisk),
        ..fixture.driver.options.clone()
    };
    for _ in 0..10 {
        let case = Case::draw(&mut fixture, &oracle);
        let root = tempfile::tempdir().unwrap();
        let real = |path: &str| root.path().join(&path[1..]);
        for (path, bytes) in case.media.files() {
            fs::create_dir_all(real(path).parent().unwrap()).unwrap();
            fs::write(real(path), bytes).unwrap();
        }
        let dir = real(STORE_DIR);
        let store = ClosedStore::lock(&dir, options.clone()).unwrap();
        let checked = store.check(&()).unwrap();
        let found = checked.findings().to_vec();
        assert!(
            case.media
                .files()
                .all(|(path, bytes)| fs::read(real(path)).unwrap() == bytes)
        );
        assert!(
            !case.matters || !found.is_empty(),
            "the damage went unnoticed"
        );
        if case.corruption.action == "flip" && case.matters {
            assert_eq!(found[0].path, real(&case.corruption.paths[0]), "{found:?}");
        }
        if case.expected != whole {
            assert!(
                found.iter().any(|finding| finding.cost != Cost::Nothing),
                "a loss is not named: {found:?}"
            );
            fixture
                .driver
                .note("lost records to", kind_of(&case.corruption.paths[0]));
        }
        let live: u64 = checked.queues().iter().map(|queue| queue.live).sum();
        assert!(
            !case.is_exact || live == case.expected.len() as u64,
            "{live} live records"
        );
        checked.repair(&[], &()).unwrap();
        drop(store);
        case.check_outcome(&dir, &options);
        if !found.is_empty() {
            fixture.driver.note("repaired", case.corruption.action);
        }
    }
    fixture.driver.disk.machine().events.clone()
}

/// Retries `job` under crashes and faults until it succeeds, and then cuts the power.
fn persist(fixture: &mut Fixture, name: &'static str, job: impl Fn(&Path, &Options) -> Result<()>) {
    let driver = &mut fixture.driver;
    for attempt in 1.. {
        let mut machine = driver.disk.machine();
        machine.steps_left = Some(driver.random.u32(..300 * attempt));
        machine.fault_odds = pick(&mut driver.random, &[None, None, Some(400 * attempt)]);
        (machine.faults, machine.shortages) = (0, 0);
        drop(machine);
        let outcome = job(Path::new(STORE_DIR), &driver.options);
        let machine = driver.disk.machine();
        let is_expected = machine.faults + machine.shortages > 0;
        drop(machine);
        driver.kill(None);
        if outcome.is_ok() && !is_expected {
            return driver.disk.cut_power();
        }
        assert!(is_expected, "{outcome:?}");
        driver.note("crashes", name);
        if driver.random.bool() {
            driver.disk.cut_power();
        }
    }
}

pub(super) fn interrupt_repairs(seed: u64, ignored_sync: Option<CallSite>) -> Machine {
    let mut fixture = Fixture::new(seed, ignored_sync);
    let oracle = Oracle::new(&fixture);
    for _ in 0..4 {
        let case = Case::draw(&mut fixture, &oracle);
        fixture.driver.disk.machine().media = case.media.clone();
        let found = findings(Path::new(STORE_DIR), &fixture.driver.options);
        persist(&mut fixture, "repair", repair);
        let files = snapshot(&fixture.driver.disk.machine().media);
        for finding in found
            .iter()
            .filter(|finding| matches!(finding.cost, Cost::Records { .. }))
        {
            let Some((_, original)) = case.media.files().find(|(path, _)| finding.path == **path)
            else {
                continue;
            };
            let damaged = original.get(finding.offset as usize..).unwrap_or_default();
            let mut copies = files
                .iter()
                .filter(|(path, _)| kind_of(path) == "quarantine");
            assert!(
                damaged.is_empty()
                    || copies.any(|(_, copy)| !copy.is_empty() && damaged.starts_with(copy)),
                "no copy of {finding:?}"
            );
        }
        case.check_outcome(Path::new(STORE_DIR), &fixture.driver.options);
    }
    std::mem::take(&mut fixture.driver.disk.machine())
}

fn interrupt_compaction(seed: u64) -> EventCounts {
    let mut fixture = Fixture::new(seed, None);
    let expected = Oracle::new(&fixture).survivors(&fixture, &fixture.intact);
    persist(&mut fixture, "compact", |dir, options| {
        let store = ClosedStore::lock(dir, options.clone())?;
        let checked = check(&store)?;
        assert!(checked.findings().is_empty(), "{checked:?}");
        checked.compact(&[]).map(drop)
    });
    let dir = Path::new(STORE_DIR);
    let options = &fixture.driver.options;
    let store = ClosedStore::lock(dir, options.clone()).unwrap();
    for queue in check(&store).unwrap().queues() {
        assert_eq!((queue.dead, queue.reclaimable_bytes), (0, 0), "{queue:?}");
    }
    assert!(served(dir, options).0 == expected);
    fixture.driver.disk.machine().events.clone()
}

fn run_repairs(trials: u64) {
    let expected: &[(_, &[_])] = &[
        ("repaired", ACTIONS),
        ("lost records to", &[".seg", ".wal"]),
    ];
    explore(repair_real_directories, ("corruptions", trials), expected);
}

fn interrupt(crashes: u64) {
    let steps: &[(_, &[_])] = &[
        ("died in", &["write", "sync"]),
        ("died at", &[".tmp", "manifest"]),
    ];
    explore(
        |seed| interrupt_repairs(seed, None).events,
        ("crashes", crashes),
        steps,
    );
    explore(interrupt_compaction, ("crashes", crashes / 2), steps);
}

#[test]
fn repair_brings_back_exactly_the_untouched_records() {
    run_repairs(200);
}

#[test]
#[ignore = "long; run it with --release"]
fn repair_brings_back_exactly_the_untouched_records_in_10_000_folders() {
    run_repairs(10_000);
}

#[test]
fn repair_and_compact_may_crash_at_any_step() {
    interrupt(400);
}

#[test]
#[ignore = "long; run it with --release"]
fn repair_and_compact_may_crash_at_any_step_10_000_times() {
    interrupt(10_000);
}
