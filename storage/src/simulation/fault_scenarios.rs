//! Scripted sequences of faults that random runs are unlikely to produce.

use libc::{EIO, EMFILE, ENOSPC};

use super::disk::{CallSite, Machine};
use super::driver::Driver;
use super::explore;
use crate::maintenance::Sweep;
use crate::{Budget, Commit, Error, Fsync, MAX_NAME_BYTES, Options, Position, QueueId};

fn driver_with_large_disk() -> Driver {
    let mut driver = Driver::new(0, None);
    driver.options = Options {
        wal_file_bytes: 4 << 20,
        reserve_bytes: 1 << 20,
        disk: driver.options.disk,
        ..Options::default()
    };
    driver.disk.machine().capacity = 1 << 30;
    driver
}

/// Crashes at the steps of a checkpoint that writes many segments and lengthens the manifest's files,
/// and then fills the disk.
pub(super) fn outgrow_manifest(seed: u64, ignored_sync: Option<CallSite>) -> Machine {
    let mut driver = Driver::new(seed, ignored_sync);
    (driver.options.reserve_bytes, driver.options.wal_file_bytes) = (0, 128 << 10);
    driver.disk.machine().capacity = 1 << 30;
    let first = driver.random.u32(..8);
    for steps in (first..).step_by(8) {
        let mut machine = driver.disk.machine();
        (machine.media, machine.external_bytes) = Default::default();
        drop(machine);
        let store = driver.open().unwrap();
        let mut commit = Commit::new();
        for number in 0..20 {
            commit.create_queue(QueueId::durable(number), &"n".repeat(MAX_NAME_BYTES));
            commit.append(
                &[0, 1].map(|lane| QueueId::durable(number).lane(lane)),
                &[b"job"],
            );
        }
        store.commit(commit).unwrap();
        store.sync().unwrap();
        driver.disk.machine().steps_left = Some(steps);
        let finished = store.checkpoint().is_ok();
        driver.kill(Some(store));
        if driver.random.u8(..4) > 0 {
            driver.disk.cut_power();
        }
        driver.disk.machine().external_bytes = 1 << 40;
        let store = driver.open().unwrap();
        let lanes = store.queues().into_iter().flat_map(|queue| queue.lanes);
        let read = lanes.map(|status| {
            store
                .read(status.lane, Position::MIN, Budget::records(9))
                .unwrap()
                .len()
        });
        assert_eq!(read.collect::<Vec<_>>(), [1; 40]);
        driver.kill(Some(store));
        driver.note("crashes", "growth");
        if finished {
            break;
        }
    }
    std::mem::take(&mut driver.disk.machine())
}

#[test]
fn a_store_opens_on_a_full_disk_after_a_crash_while_its_manifest_grew() {
    explore(
        |seed| outgrow_manifest(seed, None).events,
        ("crashes", 600),
        &[("died in", &["allocate", "sync"]), ("synced", &["volume"])],
    );
}

#[test]
fn a_sparse_index_describes_no_records_that_a_crash_can_take_out_of_their_segment() {
    let driver = driver_with_large_disk();
    let store = driver.open().unwrap();
    let jobs = store.queue("jobs").unwrap();
    let other = store.queue("other").unwrap();
    jobs.push("first").unwrap();
    store.checkpoint().unwrap();

    // The segment grows and is swept, but no manifest that records this is published.
    driver.disk.machine().planned_faults = vec![("sync directory", "directory", EMFILE); 3];
    jobs.push_all(vec![[7; 1000]; 200]).unwrap();
    other.push("needs a new file").unwrap();
    store.checkpoint().unwrap_err();
    jobs.ack(Position(200)).unwrap();
    store.checkpoint().unwrap_err();
    store
        .engine
        .maintain(|jobs, engine| jobs.sweep(engine, Sweep::Flags))
        .unwrap_err();
    drop((jobs, other));
    driver.kill(Some(store));

    // The same range of the segment is now overwritten with other records.
    let jobs = driver.open().unwrap().queue("jobs").unwrap();
    jobs.ack_all((1..100).map(Position)).unwrap();
    drop(jobs);
    let jobs = driver.open().unwrap().queue("jobs").unwrap();
    assert_eq!(jobs.peek(Position(100), 1000).unwrap().len(), 100);
}

#[test]
fn a_shortage_does_not_hide_a_failed_sync() {
    let driver = driver_with_large_disk();
    let store = driver.open().unwrap();
    store.queue("jobs").unwrap().push("job").unwrap();

    // The checkpoint fits, but leaves so little space that the reserve is released.
    let mut machine = driver.disk.machine();
    machine.external_bytes = machine.free_bytes() - (64 << 10);
    machine.planned_faults = vec![("sync", ".seg", EIO), ("remove", "reserve", ENOSPC)];
    drop(machine);
    assert!(matches!(store.checkpoint(), Err(Error::Poisoned(_))));
    assert_eq!(driver.disk.machine().planned_faults, []);
}

#[test]
fn a_manifest_that_grows_on_a_full_disk_leaves_space_for_the_next_start() {
    let mut driver = driver_with_large_disk();
    (driver.options.reserve_bytes, driver.options.wal_file_bytes) = (0, 128 << 10);
    let mut store = driver.open().unwrap();
    driver.disk.machine().external_bytes = 1 << 40;
    for queues in 1.. {
        store.queue(&format!("{queues:016}")).unwrap();
        let refused = store.checkpoint().is_err();
        driver.kill(Some(store));
        store = driver.open().unwrap();
        assert_eq!(store.queues().len(), queues);
        if refused {
            break;
        }
    }
}

/// Cuts the power during unsynced commits. Cuts it again after one new commit has replaced them, in
/// an extent whose salt the recovery kept.
pub(super) fn resume_extent(seed: u64, ignored_sync: Option<CallSite>) -> Machine {
    let mut driver = Driver::new(seed, ignored_sync);
    (driver.options.reserve_bytes, driver.options.wal_file_bytes) = (0, 1 << 20);
    driver.options.fsync = Fsync::Never;
    driver.disk.machine().capacity = 1 << 30;
    let mut store = driver.open().unwrap();
    for pushes in [4, 1].repeat(10) {
        let jobs = store.queue("jobs").unwrap();
        store.sync().unwrap();
        let most = jobs.len().unwrap() + pushes;
        (0..pushes).for_each(|_| _ = jobs.push("job").unwrap());
        drop(jobs);
        driver.kill(Some(store));
        driver.disk.cut_power();
        store = driver.open().unwrap();
        assert!(store.queue("jobs").unwrap().len().unwrap() <= most);
        driver.note("crashes", "resumed extent");
    }
    driver.kill(Some(store));
    std::mem::take(&mut driver.disk.machine())
}

#[test]
fn a_commit_that_a_start_has_dropped_never_comes_back() {
    explore(
        |seed| resume_extent(seed, None).events,
        ("crashes", 400),
        &[],
    );
}

#[test]
fn a_crash_loop_on_a_full_disk_starts_every_time_and_loses_no_removal() {
    const STARTS: u64 = 450;
    let mut driver = driver_with_large_disk();
    (driver.options.reserve_bytes, driver.options.wal_file_bytes) = (0, 2560 << 10);
    let mut store = driver.open().unwrap();
    let jobs = store.queue("jobs").unwrap();
    jobs.push_all((0..STARTS).map(u64::to_le_bytes)).unwrap();
    drop(jobs);
    driver.disk.machine().external_bytes = 1 << 40;
    for start in 0..STARTS {
        store.sync().unwrap();
        driver.kill(Some(store));
        if start % 3 == 0 {
            driver.disk.cut_power();
        }
        store = driver.open().unwrap();
        let jobs = store.queue("jobs").unwrap();
        assert_eq!(jobs.len().unwrap(), STARTS - start);
        jobs.ack(Position(start)).unwrap();
    }
}

#[test]
fn the_reserve_is_spent_on_the_records_in_memory_before_another_program_can_take_it() {
    for is_restarted in [false, true] {
        let mut driver = driver_with_large_disk();
        driver.options.reserve_bytes = 256 << 10;
        let mut store = driver.open().unwrap();
        store.queue("jobs").unwrap().push("job").unwrap();
        store.sync().unwrap();
        let free_bytes = driver.disk.machine().free_bytes();
        driver.disk.machine().external_bytes = free_bytes;
        if is_restarted {
            driver.kill(Some(store));
            store = driver.open().unwrap();
        } else {
            store.engine.maintain(|_, _| Ok(())).unwrap();
        }
        assert_eq!(store.statistics().unwrap().memory_bytes, 0);
    }
}
