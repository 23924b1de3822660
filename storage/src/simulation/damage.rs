//! Damages the files of a store that was stopped or killed, and checks what that costs.

use std::ops::Range;

use super::disk::{CallSite, Machine, kind_of};
use super::driver::Driver;
use super::explore;
use super::inspection::{self, STORE_DIR, Stored};
use super::media::{Content, Media};
use super::pick;
use crate::format::BLOCK_BYTES;
use crate::group_commit::WriteOutcome;
use crate::segment::FLAG_OFFSET;
use crate::{Damage, Error, FORMAT_VERSION};

const TRIALS: usize = 25;
const BLOCK: usize = BLOCK_BYTES as usize;

/// A stopped or killed store whose commits are all synced and covered by a sync marker.
pub(super) struct Fixture {
    pub driver: Driver,
    pub intact: Media,
    pub records: Vec<Stored>,
    pub stopped_cleanly: bool,
}

/// What was done to which file.
#[derive(Debug)]
pub(super) struct Corruption {
    pub action: &'static str,
    pub paths: Vec<String>,
    bytes: Range<usize>,
}

pub(super) fn snapshot(media: &Media) -> Vec<(String, Vec<u8>)> {
    media
        .files()
        .map(|(path, bytes)| (path.to_owned(), bytes.to_vec()))
        .collect()
}

fn replace(media: &mut Media, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let file = media.file(path).unwrap();
    let mut bytes = media.contents[file].cache.clone();
    change(&mut bytes);
    media.contents[file] = Content::durable(bytes);
}

impl Fixture {
    pub(super) fn new(seed: u64, ignored_sync: Option<CallSite>) -> Self {
        let mut driver = Driver::new(seed, ignored_sync);
        driver.disk.machine().capacity = 1 << 30;
        let store = driver.open().unwrap();
        for _ in 0..120 {
            driver.step(&store).1.unwrap();
        }
        let engine = &store.engine;
        let stopped_cleanly = driver.random.bool();
        if stopped_cleanly {
            store.close().unwrap();
        } else {
            engine.write_pending().unwrap();
            store.sync().unwrap();
            // The first attempt at a sync marker may only move the writer to the next file.
            for _ in 0..2 {
                while engine.write_group(&mut engine.state.lock()).unwrap() == WriteOutcome::Stalled
                {
                    engine
                        .maintain(|jobs, engine| jobs.replenish_wal(engine, false))
                        .unwrap();
                }
            }
        }
        driver.kill(Some(store));
        driver
            .history
            .recover(driver.history.last(), driver.history.last());
        let records =
            inspection::stored_records(&inspection::load_manifest(&driver.options), &driver.disk);
        let intact = driver.disk.machine().media.clone();
        Self {
            driver,
            intact,
            records,
            stopped_cleanly,
        }
    }

    /// Restores the intact files, and then corrupts one or two of them.
    pub(super) fn corrupt(&mut self) -> Corruption {
        let mut media = self.intact.clone();
        let random = &mut self.driver.random;
        let files: Vec<_> = self
            .intact
            .files()
            .filter(|(_, bytes)| !bytes.is_empty())
            .collect();
        let kind = pick(random, &[".wal", ".seg", ".seg", "manifest", "any"]);
        let mut alike: Vec<_> = files
            .iter()
            .copied()
            .filter(|(path, _)| kind_of(path) == kind)
            .collect();
        if alike.is_empty() {
            alike.clone_from(&files);
        }
        let (path, original) = pick(random, &alike);
        // Headers are a small part of a file but matter most, so half of the offsets aim at them.
        let headers: Vec<_> = self
            .records
            .iter()
            .filter(|record| record.path == path)
            .collect();
        let offset = random.usize(..original.len());
        let offset = match (random.bool(), random.choice(headers)) {
            (true, _) => offset,
            (false, Some(record)) => record.bytes.start + random.usize(..=FLAG_OFFSET),
            (false, None) => (offset - offset % BLOCK + random.usize(..64)).min(original.len() - 1),
        };
        let action = pick(
            random,
            &[
                "flip", "flip", "flip", "zero", "wipe", "truncate", "remove", "swap",
            ],
        );
        let mut corruption = Corruption {
            action,
            paths: vec![path.to_owned()],
            bytes: 0..original.len(),
        };
        match action {
            "flip" => {
                corruption.bytes = offset..offset + 1;
                replace(&mut media, path, |bytes| bytes[offset] ^= random.u8(1..));
            }
            "zero" | "wipe" => {
                if action == "zero" {
                    let start = offset - offset % BLOCK;
                    corruption.bytes = start..original.len().min(start + BLOCK);
                }
                replace(&mut media, path, |bytes| {
                    bytes[corruption.bytes.clone()].fill(0)
                });
            }
            "truncate" => {
                corruption.bytes.start = offset;
                replace(&mut media, path, |bytes| bytes.truncate(offset));
            }
            "remove" => media.relink(vec![(path.to_owned(), None)]),
            _ => {
                let candidates = if random.bool() { &alike } else { &files };
                let (other, others) = pick(random, candidates);
                replace(&mut media, path, |bytes| *bytes = others.to_vec());
                replace(&mut media, other, |bytes| *bytes = original.to_vec());
                corruption.paths.push(other.to_owned());
                corruption.bytes = 0..usize::MAX;
            }
        }
        self.driver.disk.machine().media = media;
        corruption
    }

    fn run_trial(&mut self) {
        let corruption = self.corrupt();
        println!("{corruption:?}");
        self.driver.note("corruptions", corruption.action);
        self.driver.note(
            "corrupted after",
            if self.stopped_cleanly { "stop" } else { "kill" },
        );
        let before = snapshot(&self.driver.disk.machine().media);
        let store = match self.driver.open() {
            Ok(store) => store,
            Err(error) => return self.check_refusal(&corruption, &error, &before),
        };
        self.driver
            .note("opened despite", kind_of(&corruption.paths[0]));
        let mut model = self.driver.history.visible.clone();
        inspection::check_status(&store, &self.driver.history);
        // Maintenance may find the damage before a read does, and must not hide it.
        let compacted = self.driver.random.u8(..3) == 0;
        if compacted {
            store.compact().unwrap();
        }
        let reports = inspection::read_back(&store, &model);
        for report in &reports {
            self.check_report(&corruption, report);
            let records = &mut model.lanes.get_mut(&report.lane).unwrap().records;
            records.retain(|position, _| !report.positions.contains(position));
        }
        assert!(inspection::read_back(&store, &model).is_empty());
        if !reports.is_empty() {
            self.driver.kill(Some(store));
            self.check_copies(&reports, (!compacted).then_some(&before));
        }
    }

    fn check_refusal(&self, corruption: &Corruption, error: &Error, before: &[(String, Vec<u8>)]) {
        let Error::NeedsRepair { path, offset, .. } = error else {
            panic!("{error}");
        };
        let path = path.to_str().unwrap();
        assert_eq!(
            kind_of(path),
            ".wal",
            "only the WAL may refuse a start: {error}"
        );
        assert!(
            corruption.paths.iter().any(|corrupted| corrupted == path),
            "the wrong file: {error}"
        );
        assert!(
            *offset < corruption.bytes.end as u64,
            "the wrong place: {error}"
        );
        assert!(
            error
                .to_string()
                .contains(&format!("mq-fsck repair {STORE_DIR}"))
        );
        assert!(
            snapshot(&self.driver.disk.machine().media) == before,
            "a refusal changed files"
        );
        self.driver.note("refused", corruption.action);
    }

    /// Asserts that only the corrupted records are reported as lost.
    fn check_report(&self, corruption: &Corruption, report: &Damage) {
        assert!(
            corruption.paths.iter().any(|path| report.path == *path),
            "{report}"
        );
        let model = &self.driver.history.visible;
        let lost = self.records.iter().filter(|record| {
            record.lane == report.lane
                && report.positions.contains(&record.position)
                && model.is_live(record.lane, record.position)
        });
        for Stored {
            bytes, position, ..
        } in lost
        {
            assert!(
                bytes.start < corruption.bytes.end && corruption.bytes.start < bytes.end,
                "{position} is intact: {report}"
            );
        }
        if corruption.action == "flip" {
            assert_eq!(report.records, 1, "{report}");
            assert!(
                report.saved_copy.is_some()
                    && report.bytes.contains(&(corruption.bytes.start as u64)),
                "{report}"
            );
        }
        self.driver.note("reported", corruption.action);
    }

    /// Asserts that the quarantined copies survive a power cut, and that they equal `originals` if
    /// those are given.
    fn check_copies(&self, reports: &[Damage], originals: Option<&Vec<(String, Vec<u8>)>>) {
        let saved = snapshot(&self.driver.disk.machine().media);
        self.driver.disk.cut_power();
        let survived = snapshot(&self.driver.disk.machine().media);
        for report in reports {
            let Some(copy) = &report.saved_copy else {
                continue;
            };
            let copy = saved.iter().find(|(path, _)| copy == path).unwrap();
            assert!(
                survived.contains(copy),
                "a power cut took the copy: {report}"
            );
            if let Some((_, file)) = originals
                .into_iter()
                .flatten()
                .find(|(path, _)| report.path == *path)
            {
                let bytes = report.bytes.start as usize..file.len().min(report.bytes.end as usize);
                assert!(copy.1 == file[bytes], "the copy differs: {report}");
            }
        }
    }
}

pub(super) fn simulate(seed: u64, ignored_sync: Option<CallSite>) -> Machine {
    let mut fixture = Fixture::new(seed, ignored_sync);
    (0..TRIALS).for_each(|_| fixture.run_trial());
    std::mem::take(&mut fixture.driver.disk.machine())
}

fn run_trials(trials: u64) {
    let actions = &["flip", "zero", "wipe", "truncate", "remove", "swap"];
    let expected: &[(_, &[_])] = &[
        ("reported", actions),
        ("refused", actions),
        ("opened despite", &["manifest", ".seg", ".wal"]),
        ("corrupted after", &["stop", "kill"]),
    ];
    explore(
        |seed| simulate(seed, None).events,
        ("corruptions", trials),
        expected,
    );
}

#[test]
fn damage_costs_only_what_it_hits_and_is_reported() {
    run_trials(750);
}

#[test]
#[ignore = "long; run it with --release"]
fn damage_costs_only_what_it_hits_in_30_000_trials() {
    run_trials(30_000);
}

#[test]
fn a_manifest_or_wal_of_an_unknown_version_is_refused_untouched() {
    let Fixture { driver, intact, .. } = Fixture::new(0, None);
    let manifest = inspection::load_manifest(&driver.options);
    let wal = format!("wal/{}", manifest.wal[0].file.file_name());
    for name in ["manifest.0", "manifest.1", &wal] {
        let mut media = intact.clone();
        replace(&mut media, &format!("{STORE_DIR}/{name}"), |bytes| {
            bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
            let end = 16 + u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize;
            let crc = crc32fast::hash(&bytes[..end]);
            bytes[end..end + 4].copy_from_slice(&crc.to_le_bytes());
        });
        let before = snapshot(&media);
        driver.disk.machine().media = media;
        let error = driver.open().unwrap_err();
        assert!(
            matches!(&error, Error::UnknownVersion { path, .. } if path.ends_with(name)),
            "{error}"
        );
        assert!(snapshot(&driver.disk.machine().media) == before);
    }
}

#[test]
fn a_store_with_no_manifest_left_is_refused_untouched() {
    let Fixture {
        driver, mut intact, ..
    } = Fixture::new(0, None);
    replace(&mut intact, &format!("{STORE_DIR}/manifest.0"), |bytes| {
        bytes[20] ^= 1
    });
    intact.relink(vec![(format!("{STORE_DIR}/manifest.1"), None)]);
    let before = snapshot(&intact);
    driver.disk.machine().media = intact;
    assert!(matches!(driver.open(), Err(Error::NeedsRepair { .. })));
    assert!(snapshot(&driver.disk.machine().media) == before);
}
