//! Disk space, descriptors and I/O follow what is live.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use mq_storage::{Admission, Commit, Options, Position, Queue, QueueId, Store};

use crate::fixture::{Fixture, KIB, assert_numbered, numbered, read_all, texts, wait_until};

fn with_backlog(fixture: &Fixture) -> Queue {
    let jobs = fixture.open().queue("jobs").expect("a new queue");
    for first in (0..3000).step_by(50) {
        jobs.push_all((first..first + 50).map(numbered))
            .expect("a push");
    }
    wait_until(|| fixture.bytes_in("queues") > 2000 * KIB);
    jobs
}

fn is_empty(fixture: &Fixture) -> bool {
    fixture.bytes_in("queues") == 0
        && fixture.bytes_in("wal") == 3 * fixture.options.wal_file_bytes / 4
}

#[test]
fn space_comes_back_after_a_drain() {
    let fixture = Fixture::new();
    let jobs = with_backlog(&fixture);
    jobs.ack_all((0..3000).map(Position)).unwrap();
    wait_until(|| is_empty(&fixture));
}

#[test]
fn space_comes_back_after_a_queue_is_dropped() {
    let fixture = Fixture::new();
    let jobs = with_backlog(&fixture);
    jobs.clone().delete().unwrap();
    wait_until(|| is_empty(&fixture));
}

#[test]
fn space_comes_back_after_a_record_larger_than_the_wal() {
    let fixture = Fixture::new();
    let jobs = fixture.open().queue("jobs").unwrap();
    jobs.ack(jobs.push(vec![7; 4 << 20]).unwrap())
        .unwrap()
        .wait()
        .unwrap();
    wait_until(|| is_empty(&fixture));
}

#[test]
fn space_comes_back_around_a_few_old_records_while_others_pass() {
    let fixture = Fixture::new();
    let jobs = with_backlog(&fixture);
    jobs.ack_all((0..3000).filter(|number| number % 75 > 0).map(Position))
        .unwrap();
    wait_until(|| {
        let passing = jobs.push_all((0..20).map(numbered)).unwrap();
        jobs.ack_all((passing.start.0..passing.end.0).map(Position))
            .unwrap();
        fixture.bytes_in("queues") < 300 * KIB
    });
    assert_eq!(jobs.len().unwrap(), 40);
    drop(jobs);
    let store = fixture.open();
    assert_numbered(
        &read_all(&store, store.queue("jobs").unwrap().lane()),
        (0..3000).step_by(75),
    );
}

#[test]
fn the_files_of_a_dropped_queue_do_not_hold_up_another() {
    for (id, dir) in [
        (QueueId::durable(99), "queues"),
        (QueueId::transient(99), "scratch"),
    ] {
        let fixture = Fixture::new();
        let store = fixture.open();
        let other = QueueId::transient(100);
        let mut commit = Commit::new();
        commit.create_queue(other, "other");
        commit.create_queue(id, "large");
        store.commit(commit).unwrap();
        for _ in 0..100 {
            let mut commit = Commit::new();
            commit.append(&[id.lane(0)], &[&[7; 100 << 10]]);
            store.commit(commit).unwrap();
        }
        wait_until(|| fixture.bytes_in(dir) > 9000 * KIB);
        store.checkpoint().unwrap();

        let disk = &fixture.disk;
        let mut commit = Commit::new();
        let removed = disk.removals.load(SeqCst);
        *disk.removal_limit.lock() = Some(removed);
        commit.drop_queue(id);
        store.commit(commit).unwrap();
        wait_until(|| disk.removals.load(SeqCst) > removed);
        loop {
            let mut commit = Commit::new();
            if store.admit(&mut commit, 1 << 10, 1) == Admission::Busy {
                break;
            }
            commit.append(&[other.lane(0)], &[&numbered(0)]);
            store.commit(commit).unwrap();
        }
        let checkpoints = store.statistics().unwrap().checkpoints;
        *disk.removal_limit.lock() = Some(removed + 30);
        wait_until(|| store.statistics().unwrap().checkpoints > checkpoints);
        *disk.removal_limit.lock() = None;
        wait_until(|| fixture.bytes_in(dir) < 2000 * KIB);
    }
}

#[test]
fn an_idle_store_does_no_io() {
    // Longer than any period of the background threads.
    const QUIET: Duration = Duration::from_millis(2500);
    let fixture = Fixture::new();
    let jobs = with_backlog(&fixture);
    jobs.ack(Position(5)).unwrap();
    let mut last_call = (0, Instant::now());
    wait_until(|| {
        let calls = fixture.disk.calls.load(SeqCst);
        if calls != last_call.0 {
            last_call = (calls, Instant::now());
        }
        last_call.1.elapsed() > QUIET
    });
}

#[test]
fn thousands_of_queues_share_a_few_descriptors() {
    let fixture = Fixture::new();
    fixture.disk.skip_syncs.store(true, SeqCst);
    let lanes: Vec<_> = (0..3000)
        .map(|number| QueueId::durable(number).lane(0))
        .collect();
    let mut commit = Commit::new();
    lanes
        .iter()
        .for_each(|lane| commit.create_queue(lane.queue, ""));
    commit.append(&lanes, &[b"job"]);
    fixture.open().commit(commit).unwrap();

    let store = fixture.open();
    assert!(
        lanes
            .iter()
            .all(|&lane| texts(&read_all(&store, lane)) == ["job"])
    );
    assert!(fixture.disk.most_open_files.load(SeqCst) < 100);
}

#[test]
fn a_checkpoint_writes_what_has_changed_and_the_manifest_shrinks_with_its_queues() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let queues = (0..20_000).map(QueueId::durable);
    let mut commit = Commit::new();
    queues
        .clone()
        .for_each(|id| commit.create_queue(id, &id.to_string()));
    store.commit(commit).unwrap();
    let queue = store.queue("queue 7").unwrap();
    store.checkpoint().unwrap();
    wait_until(|| is_empty(&fixture));
    assert!(fixture.bytes_in("manifest.0") > 500 * KIB);

    let before = fixture.disk.written_bytes.load(SeqCst);
    queue.push("x").unwrap();
    store.checkpoint().unwrap();
    assert!(fixture.disk.written_bytes.load(SeqCst) - before < 32 * KIB);

    let mut commit = Commit::new();
    queues.for_each(|id| commit.drop_queue(id));
    store.commit(commit).unwrap();
    wait_until(|| fixture.bytes_in("manifest.0") < 32 * KIB);
}

#[test]
fn a_drained_store_takes_little_disk_and_a_small_one_under_a_mebibyte() {
    for (options, most_bytes) in [(Options::default(), 23 << 20), (Options::small(), 1 << 20)] {
        let fixture = Fixture::new();
        let store = Store::open_with(&fixture.dir, options.clone()).unwrap();
        assert!(fixture.bytes_in("") < most_bytes);
        let jobs = store.queue("jobs").unwrap();
        for _ in 0..12 {
            jobs.push(vec![7; options.wal_file_bytes as usize / 3])
                .unwrap();
        }
        jobs.ack_all((0..12).map(Position)).unwrap();
        wait_until(|| fixture.bytes_in("") < most_bytes);
    }
}
