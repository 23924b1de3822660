//! A disk that fails or fills up.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use mq_storage::{Commit, Error, Position, Queue};

use crate::fixture::{Fixture, KIB, assert_numbered, block_on, numbered, texts, wait_until};

/// Returns how many records the disk took.
fn fill(jobs: &Queue) -> u64 {
    for first in (0..100_000).step_by(10) {
        if let Err(error) = jobs.push_all((first..first + 10).map(numbered)) {
            assert!(matches!(error, Error::DiskFull(_)), "{error}");
            return first;
        }
    }
    panic!("the disk never filled up");
}

fn drain(jobs: &Queue, records: u64) {
    let mut next = 0;
    while next < records {
        let batch = jobs.read(10).expect("a full disk is readable");
        assert_numbered(&batch, next..next + batch.len().max(1) as u64);
        next += batch.len() as u64;
        let receipt = jobs.ack_all(batch.iter().map(|record| record.position));
        receipt
            .and_then(|receipt| receipt.wait())
            .expect("a full disk takes removals");
    }
}

#[test]
fn a_failed_sync_fails_every_waiter_and_all_later_calls() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let disk = &fixture.disk;
    let jobs = store.queue("jobs").unwrap();
    jobs.push("safe").unwrap();
    jobs.read(1).unwrap();
    disk.hold_wal_syncs.store(true, SeqCst);
    disk.fail_wal_syncs.store(true, SeqCst);
    thread::scope(|scope| {
        let mut waiters: Vec<_> = (0..4)
            .map(|_| scope.spawn(|| jobs.push("doomed").map(drop)))
            .collect();
        waiters.push(scope.spawn(|| jobs.read_timeout(1, Duration::MAX).map(drop)));
        wait_until(|| store.progress().unwrap().submitted.get() == 6);
        let mut commit = Commit::new();
        commit.append(&[jobs.lane()], &[b"doomed"]);
        let awaited = block_on(store.submit(commit).unwrap(), || {
            disk.hold_wal_syncs.store(false, SeqCst)
        });
        for outcome in waiters
            .into_iter()
            .map(|waiter| waiter.join().unwrap())
            .chain([awaited])
        {
            assert!(matches!(outcome, Err(Error::Poisoned(_))), "{outcome:?}");
        }
    });

    disk.fail_wal_syncs.store(false, SeqCst);
    assert!(matches!(jobs.push("late"), Err(Error::Poisoned(_))));
    assert!(matches!(store.close(), Err(Error::Poisoned(_))));
    assert_eq!(
        texts(&fixture.open().queue("jobs").unwrap().read(1).unwrap()),
        ["safe"]
    );
}

#[test]
fn a_full_disk_refuses_pushes_drains_and_resumes_unaided() {
    let fixture = Fixture::new();
    *fixture.disk.quota.lock() = Some(4096 * KIB);
    let jobs = fixture.open().queue("jobs").unwrap();
    let records = fill(&jobs);
    assert!(records > 1000);
    assert_eq!(jobs.len().unwrap(), records);
    drain(&jobs, records);
    wait_until(|| jobs.push_all((0..500).map(numbered)).is_ok());
}

#[test]
fn a_store_opens_and_drains_on_a_disk_that_another_program_has_filled() {
    let fixture = Fixture::new();
    let jobs = fixture.open().queue("jobs").unwrap();
    jobs.push_all((0..3000).map(numbered)).unwrap();
    drop(jobs);

    *fixture.disk.quota.lock() = Some(0);
    let jobs = fixture.open().queue("jobs").unwrap();
    assert_eq!(fill(&jobs), 0);
    drain(&jobs, 3000);
    *fixture.disk.quota.lock() = None;
    assert_eq!(jobs.push("resumed").unwrap().0, 3000);
}

#[test]
fn a_drop_frees_space_on_a_full_disk_though_the_manifest_has_to_grow() {
    let mut fixture = Fixture::new();
    fixture.options.reserve_bytes = 4096 * KIB;
    let store = fixture.open();
    let jobs = store.queue("jobs").unwrap();
    jobs.push_all((0..100).map(numbered)).unwrap();
    store.checkpoint().unwrap();
    *fixture.disk.quota.lock() = Some(0);
    for number in 0..200 {
        store.queue(&format!("{number:0200}")).unwrap();
    }
    let mut commit = Commit::new();
    commit.drop_queue(jobs.lane().queue);
    store.submit(commit).unwrap().wait().unwrap();
    store.checkpoint().unwrap();
    assert_eq!(fixture.bytes_in("queues"), 0);
}

#[test]
fn space_that_runs_out_unforeseen_is_made_up_from_the_reserve() {
    let fixture = Fixture::new();
    let store = fixture.open();
    fixture.disk.hide_quota.store(true, SeqCst);
    let jobs = store.queue("jobs").unwrap();
    *fixture.disk.quota.lock() = Some(fixture.bytes_in(""));
    jobs.push_all((0..50).map(numbered)).unwrap();
    wait_until(|| store.checkpoint().is_ok());
    drain(&jobs, 50);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_that_reports_no_size_is_not_taken_for_full() {
    use mq_storage::disk::{Disk, OsDisk};
    assert!(OsDisk.free_bytes("/proc".as_ref()).unwrap() > 1 << 40);
}

#[test]
fn a_commit_that_waits_for_space_keeps_trying_while_the_store_is_idle() {
    let fixture = Fixture::new();
    // Open the store twice, so that the WAL thread has no timer running.
    fixture.open().queue("jobs").unwrap();
    let jobs = fixture.open().queue("jobs").unwrap();
    let disk = &fixture.disk;
    disk.refuse_allocations.store(true, SeqCst);
    // Larger than a WAL file, and too small to keep maintenance busy.
    let payload = vec![7; fixture.options.wal_file_bytes as usize - 4000];
    let pusher = thread::spawn(move || jobs.push(payload));
    // More retries than the maintenance thread triggers before it goes to sleep.
    wait_until(|| disk.refused_allocations.load(SeqCst) > 20);
    disk.refuse_allocations.store(false, SeqCst);
    wait_until(|| pusher.is_finished());
    assert_eq!(pusher.join().unwrap().unwrap().0, 0);
}

#[test]
fn a_peek_leaves_damage_for_a_read_to_report() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let jobs = store.queue("jobs").unwrap();
    jobs.push_all(["damaged", "whole"]).unwrap();
    store.close().unwrap();
    for file in fs::read_dir(fixture.dir.path().join("queues")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        if let Some(index) = bytes.windows(7).position(|word| word == b"damaged") {
            bytes[index] ^= 1;
            fs::write(path, bytes).unwrap();
        }
    }

    let jobs = fixture.open().queue("jobs").unwrap();
    assert!(jobs.peek(Position::MIN, 10).unwrap().is_empty());
    assert!(matches!(jobs.read(10), Err(Error::Damaged(_))));
    assert_eq!(texts(&jobs.peek(Position::MIN, 10).unwrap()), ["whole"]);
}

/// Salts must be unpredictable, because they are what makes stale data in a WAL file fail its
/// checksum.
#[test]
fn a_program_that_seeds_its_random_numbers_does_not_fix_the_salts() {
    let manifest = || {
        fastrand::seed(1);
        let fixture = Fixture::new();
        let _store = fixture.open();
        fs::read(fixture.dir.path().join("manifest.0")).unwrap()
    };
    assert!(manifest() != manifest());
}

#[test]
fn attachments_that_the_manifest_has_no_space_for_do_not_keep_a_full_disk_from_draining() {
    let mut fixture = Fixture::new();
    fixture.options.wal_file_bytes = 1024 * KIB;
    let store = fixture.open();
    let jobs = store.queue("jobs").unwrap();
    jobs.push_all((0..100).map(numbered)).unwrap();
    store.checkpoint().unwrap();
    *fixture.disk.quota.lock() = Some(0);
    let mut commit = Commit::new();
    commit.attach(&[7; 50_000]);
    commit.drop_queue(jobs.lane().queue);
    store.commit(commit).unwrap();
    assert!(store.checkpoint().is_err());
    assert_eq!(fixture.bytes_in("queues"), 0);
    store.close().unwrap();
    let attachments = fixture.open().attachments(Default::default());
    assert_eq!(attachments[0].bytes, [7; 50_000][..]);
}
