//! A store's folder on a watched disk, and ways to wait and to read.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use mq_storage::{Budget, LaneId, Options, Position, Record, Store};
use tempfile::TempDir;

use crate::watched_disk::{Gauges, WatchedDisk, bytes_under};

pub(crate) const KIB: u64 = 1 << 10;

/// Only a test that has failed waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Fixture {
    pub folder: TempDir,
    pub options: Options,
    pub disk: Arc<Gauges>,
}

impl Fixture {
    /// With small files, so that little data gets everywhere.
    pub(crate) fn new() -> Self {
        let (folder, disk) = (
            TempDir::new().expect("a temporary folder"),
            Arc::<Gauges>::default(),
        );
        let mut options = Options::default();
        options.memory_bytes = 256 * KIB;
        options.wal_file_bytes = 128 * KIB;
        options.segment_bytes = 128 * KIB;
        options.reserve_bytes = 512 * KIB;
        options.gc.bytes = 16 * KIB;
        options.disk = Arc::new(WatchedDisk {
            root: folder.path().to_owned(),
            gauges: disk.clone(),
        });
        Self {
            folder,
            options,
            disk,
        }
    }

    pub(crate) fn open(&self) -> Store {
        Store::open_with(&self.folder, self.options.clone()).expect("the store opens")
    }

    pub(crate) fn bytes_in(&self, subfolder: &str) -> u64 {
        bytes_under(&self.folder.path().join(subfolder))
    }
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        thread::sleep(Duration::from_millis(2));
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The smallest executor. It polls again only when woken, and calls `pending` before each wait.
pub(crate) fn block_on<F: Future>(future: F, mut pending: impl FnMut()) -> F::Output {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let (mut future, started) = (pin!(future), Instant::now());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        pending();
        thread::park_timeout(PATIENCE);
        assert!(started.elapsed() < PATIENCE, "the future was never woken");
    }
}

pub(crate) fn read_all(store: &Store, lane: LaneId) -> Vec<Record> {
    let mut records = Vec::<Record>::new();
    loop {
        let from = records
            .last()
            .map_or(Position::MIN, |last| last.position + 1);
        let more = store
            .read(lane, from, Budget::records(1000))
            .expect("the lane is readable");
        if more.is_empty() {
            return records;
        }
        records.extend(more);
    }
}

pub(crate) fn texts(records: &[Record]) -> Vec<String> {
    records
        .iter()
        .map(|record| String::from_utf8_lossy(&record.payload).into_owned())
        .collect()
}

/// A kibibyte that tells its number.
pub(crate) fn numbered(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(128)
}

#[track_caller]
pub(crate) fn assert_numbered(records: &[Record], numbers: impl IntoIterator<Item = u64>) {
    let positions: Vec<_> = records.iter().map(|record| record.position.0).collect();
    assert_eq!(positions, numbers.into_iter().collect::<Vec<_>>());
    assert!(
        records
            .iter()
            .all(|record| record.payload == numbered(record.position.0))
    );
}
