//! Treats a data directory as an operator would: starts a store on it, and checks and repairs a
//! copy.

use std::collections::BTreeMap;

use bytes::Bytes;
use mq_storage::offline::{CheckedStore, ClosedStore, Cost};
use mq_storage::simulation::Rig;
use mq_storage::{Budget, Commit, Error, LaneId, Position, Record, Store};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::fixture::Files;
use super::replica::{self, Replica};
use crate::reached;

pub(super) type Records = BTreeMap<(LaneId, Position), Bytes>;

/// No target's directory holds this many records, so no lane needs this many reads.
const MAX_READS: usize = 10_000;

/// Unless the files are truthful about where each record is, all that is required is that the work ends.
pub(super) fn run(files: &Files, is_truthful: bool) {
    let served = start(files, is_truthful);
    repair(files, served, is_truthful);
}

/// What the store serves, if it opens and meets no damage.
fn start(files: &Files, is_truthful: bool) -> Option<Records> {
    let rig = Rig::with_files(files);
    let store = match rig.open() {
        Ok(store) => store,
        Err(Error::NeedsRepair { .. } | Error::UnknownVersion { .. }) => {
            reached("refused");
            assert!(
                rig.files() == Rig::with_files(files).files(),
                "a refused directory has changed"
            );
            return None;
        }
        Err(Error::Replication(_)) => return replica::start(files),
        Err(error) => panic!("cannot open: {error}"),
    };
    reached("opened");
    let (records, damaged) = read_all(&store);
    let lost = work(&rig, store, records.clone());
    assert!(
        lost.is_none() || !is_truthful,
        "{lost:?} is lost in silence"
    );
    (damaged == 0).then_some(records)
}

/// The records of every lane, and how many reads failed.
pub(super) fn read_all(store: &Store) -> (Records, usize) {
    let mut records = Records::new();
    let mut damaged = 0;
    for status in store.queues().into_iter().flat_map(|queue| queue.lanes) {
        let mut from = Position::MIN;
        let has_ended =
            (0..MAX_READS).any(
                |_| match store.read(status.lane, from, Budget::records(3)) {
                    Ok(batch) => {
                        for Record {
                            position, payload, ..
                        } in &batch
                        {
                            assert!(*position >= from && status.live.contains(*position));
                            records.insert((status.lane, *position), payload.clone());
                            from = *position + 1;
                        }
                        batch.is_empty()
                    }
                    // A replica's lane waits for a peer to heal it.
                    Err(
                        error @ (Error::Damaged(_)
                        | Error::UnknownVersion { .. }
                        | Error::Replication(_)),
                    ) => {
                        reached("damaged record");
                        damaged += 1;
                        !matches!(error, Error::Damaged(_))
                    }
                    Err(error) => panic!("cannot read: {error}"),
                },
            );
        assert!(has_ended, "reading {:?} never ends", status.lane);
    }
    (records, damaged)
}

/// Commits, compacts and restarts. Returns a record that this has lost, unless damage is reported: a
/// forged length can cost the records that are appended behind it.
fn work(rig: &Rig, store: Store, mut expected: Records) -> Option<(LaneId, Position)> {
    let mut commit = Commit::new();
    let queues = store.queues();
    let mut lanes = Vec::new();
    for status in queues.iter().flat_map(|queue| &queue.lanes) {
        let first = expected
            .keys()
            .find(|(lane, _)| *lane == status.lane)
            .copied();
        if let Some((lane, position)) = first {
            commit.remove(lane, position..position + 1);
            expected.remove(&(lane, position));
        }
        lanes.push((status.lane, status.end));
    }
    let (new, mut creation) = (store.next_queue_id(), Commit::new());
    creation.create_queue(new, "new");
    match store.submit(creation) {
        Ok(_) => lanes.push((new.lane(0), Position::MIN)),
        Err(Error::QueueIdUsed(_)) => reached("last queue id"),
        Err(error) => panic!("cannot create a queue: {error}"),
    }
    for (lane, end) in lanes {
        commit.append(&[lane], &[b"new"]);
        expected.insert((lane, end), Bytes::from_static(b"new"));
    }
    store.submit(commit).expect("the store takes a commit");
    rig.catch_up(&store).expect("the commit is written");
    store.compact().expect("the store is compacted");
    store.close().expect("the store is closed");
    let store = rig.open().expect("the store opens again");
    let (records, damaged) = read_all(&store);
    let lost = expected
        .iter()
        .find(|(place, payload)| records.get(place) != Some(payload));
    rig.kill(store);
    lost.filter(|_| damaged == 0).map(|(place, _)| *place)
}

/// Checks the store on this thread, where allocations are counted and the simulated disk's RNG is
/// repeatable.
fn check(store: &ClosedStore) -> mq_storage::Result<CheckedStore<'_>> {
    thread_local! {
        static POOL: ThreadPool = (ThreadPoolBuilder::new().num_threads(1).use_current_thread())
            .build()
            .expect("the thread is in no pool yet");
    }
    POOL.with(|pool| pool.install(|| store.check(&())))
}

/// Requires that a repair leaves a healthy store with the records that the check promised.
fn repair(files: &Files, served: Option<Records>, is_truthful: bool) {
    let rig = Rig::with_files(files);
    let closed = rig.lock().expect("the directory is free");
    let found = match check(&closed) {
        Ok(found) => found,
        Err(Error::UnknownVersion { .. }) => return reached("unknown version"),
        Err(error) => panic!("cannot check: {error}"),
    };
    let mut promised = Records::new();
    for queue in found.queues() {
        for lane in queue.lanes.iter().map(|lane| queue.id.lane(lane.number)) {
            for record in found.records(lane) {
                match record {
                    Ok(record) => promised.insert((lane, record.position), record.payload),
                    Err(_) if !is_truthful => return reached("hidden record"),
                    Err(error) => panic!("cannot read: {error}"),
                };
            }
        }
    }
    if !is_truthful {
        reached("misled");
        return drop(found.repair(&[], &()));
    }
    if found.findings().is_empty() {
        reached("sound");
        let served = served.expect("a store with no finding opens, and has no damage");
        return same_records(&served, &promised);
    }
    found.repair(&[], &()).expect("the repair succeeds");
    reached("repaired");
    let mut left = check(&closed).expect("a repaired store can be checked");
    if left
        .findings()
        .iter()
        .any(|finding| finding.cost == Cost::Nothing)
    {
        // A forged file header can contradict the manifest that the first repair has made.
        reached("repaired twice");
        left.repair(&[], &()).expect("the repair succeeds");
        left = check(&closed).expect("a repaired store can be checked");
    }
    assert!(left.findings().is_empty(), "still damaged: {left:?}");
    let (records, damaged) = reopen(&rig).expect("a repaired store opens");
    assert_eq!(damaged, 0);
    same_records(&records, &promised);
}

/// Opens the rig's store, or a copy of it if it is a replica, and calls [`read_all`].
pub(super) fn reopen(rig: &Rig) -> mq_storage::Result<(Records, usize)> {
    match rig.open() {
        Err(Error::Replication(_)) => {
            let files = rig.files().into_iter().map(|(path, bytes)| {
                let (_, name) = path.split_once("/store/").expect("it is the store's file");
                (name.to_owned(), bytes)
            });
            Ok(read_all(&Replica::with_files(&files.collect())?.store))
        }
        opened => {
            let store = opened?;
            let served = read_all(&store);
            rig.kill(store);
            Ok(served)
        }
    }
}

fn same_records(served: &Records, promised: &Records) {
    assert_eq!(
        Vec::from_iter(served.keys()),
        Vec::from_iter(promised.keys())
    );
    assert!(served == promised, "a payload differs");
}
