//! The scrub, on a store of its own.

use std::fs;

use mq_storage::{Commit, LaneId, Position, QueueId, Scrubbed, Store};

use crate::fixture::{Fixture, KIB, numbered};

const JOBS: LaneId = QueueId::durable(1).lane(0);
const COUNT: u64 = 3000;

/// Its segments are larger than a step.
fn filled() -> (Fixture, Store) {
    let mut fixture = Fixture::new();
    fixture.options.segment_bytes = 2048 * KIB;
    let store = fixture.open();
    let mut commit = Commit::new();
    commit.create_queue(JOBS.queue, "jobs");
    (0..COUNT).for_each(|number| commit.append(&[JOBS], &[&numbered(number)]));
    store.submit(commit).unwrap();
    store.checkpoint().unwrap();
    (fixture, store)
}

fn damage(fixture: &Fixture, number: u64) {
    let payload = numbered(number);
    for file in fs::read_dir(fixture.dir.path().join("queues")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes
            .windows(payload.len())
            .position(|window| window == payload)
        {
            bytes[at + 100] ^= 1;
            return fs::write(path, bytes).unwrap();
        }
    }
    panic!("no segment has record {number}");
}

fn remove(store: &Store, positions: std::ops::Range<u64>) {
    let mut commit = Commit::new();
    commit.remove(JOBS, Position(positions.start)..Position(positions.end));
    store.submit(commit).unwrap();
    store.checkpoint().unwrap();
}

fn pass(store: &Store) -> Vec<Scrubbed> {
    store.scrub().map(Result::unwrap).collect()
}

#[test]
fn a_pass_reads_every_live_record_in_bounded_steps() {
    let (_fixture, store) = filled();
    let steps = pass(&store);
    assert!(
        steps
            .iter()
            .all(|step| step.damage.is_empty() && step.bytes < 1030 * KIB)
    );
    let statistics = store.statistics().unwrap();
    assert_eq!(
        (statistics.scrubs, statistics.scrubbed_bytes / COUNT / KIB),
        (1, 1)
    );
}

#[test]
fn damage_to_live_records_is_reported_until_they_are_gone() {
    let (fixture, store) = filled();
    remove(&store, 700..701);
    [700, 1500, COUNT - 1]
        .into_iter()
        .for_each(|number| damage(&fixture, number));
    let found = pass(&store).into_iter().flat_map(|step| step.damage);
    let mut found: Vec<_> = found
        .map(|damage| (damage.positions.start.0, damage.records))
        .collect();
    found.sort_unstable();
    assert_eq!(found, [(1500, 1), (COUNT - 1, 1)]);
    assert_eq!(store.statistics().unwrap().scrub_damaged_records, 2);
    assert_eq!(store.queues()[0].lanes[0].live.len(), COUNT - 1);

    remove(&store, 1500..1501);
    pass(&store);
    assert_eq!(store.statistics().unwrap().scrub_damaged_records, 1);
}

#[test]
fn a_segment_that_is_drained_during_a_pass_is_no_damage() {
    let (_fixture, store) = filled();
    let mut scrub = store.scrub();
    scrub.next().unwrap().unwrap();
    remove(&store, 0..COUNT);
    assert!(scrub.all(|step| step.unwrap().damage.is_empty()));
}
