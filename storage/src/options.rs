//! The settings of a store.

use std::sync::Arc;
use std::time::Duration;

use crate::disk::{Disk, OsDisk};

const MIB: u64 = 1 << 20;

/// When a commit is applied, and therefore which failures an applied commit survives.
///
/// Under every policy, an applied commit survives the death of the process. A power cut never
/// corrupts the store: it can only lose the newest commits, and each of them entirely.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fsync {
    /// A commit is applied after it is synced. It survives a power cut.
    #[default]
    Always,
    /// A commit is applied after it is written. A power cut loses at most the commits of this
    /// interval.
    Interval(Duration),
    /// A commit is applied after it is written. A power cut loses whatever the kernel had not yet
    /// written back.
    Never,
}

/// How a store is tuned. The defaults are safe, and any setting but `replicated` may differ from
/// one start to the next.
///
/// ```
/// use mq_storage::{Fsync, Options, Store};
/// # let dir = tempfile::tempdir()?;
///
/// let mut options = Options::default();
/// options.fsync = Fsync::Interval(std::time::Duration::from_millis(100));
/// let store = Store::open_with(&dir, options)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// When a commit is applied. Default: [`Fsync::Always`].
    pub fsync: Fsync,
    /// The memory limit for records. It grows to four times this value while records are removed
    /// about as fast as they arrive, or while commits are larger than half of it, and to eight times if both hold. Such records then
    /// never have to be written to segments. Default: 16 MiB.
    pub memory_bytes: u64,
    /// The size of each file that the WAL adds under load, of which there are up to 11. An idle WAL
    /// is 3 files of a quarter of this size. Default: 8 MiB.
    pub wal_file_bytes: u64,
    /// The size at which a segment is full. Default: 16 MiB.
    pub segment_bytes: u64,
    /// Disk space that appends may not use, so that a full disk can still be drained.
    /// Default: 16 MiB.
    pub reserve_bytes: u64,
    /// When a segment is rewritten without its removed records.
    pub gc: GcThresholds,
    /// The store is one replica of a [replicated log](crate::replication), which decides what is
    /// committed. Every commit is then synced, whatever `fsync` says. A store that has been opened
    /// with this set cannot be opened without, until it is
    /// [detached](crate::replication::Log::detach). Default: false.
    pub replicated: bool,
    /// The most disk space that WAL files take after a checkpoint, while followers
    /// [still need them](crate::replication::Log::retain_from). Default: 1 GiB.
    pub retention_bytes: u64,
    /// The file system. Default: the operating system's.
    pub disk: Arc<dyn Disk>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fsync: Fsync::Always,
            memory_bytes: 16 * MIB,
            wal_file_bytes: 8 * MIB,
            segment_bytes: 16 * MIB,
            reserve_bytes: 16 * MIB,
            gc: GcThresholds::default(),
            replicated: false,
            retention_bytes: 1024 * MIB,
            disk: Arc::new(OsDisk),
        }
    }
}

impl Options {
    /// Settings for a program that has little to store. An idle store takes under 1 MiB of disk, and
    /// keeps at most 1 MiB of records in memory. The guarantees are the same, but bulk writes are
    /// slower.
    pub fn small() -> Self {
        Self {
            memory_bytes: MIB / 4,
            wal_file_bytes: MIB / 4,
            segment_bytes: MIB,
            reserve_bytes: MIB / 4,
            ..Self::default()
        }
    }
}

/// When garbage collection rewrites a segment: it must be sparse, and meet at least one of the
/// other three conditions.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GcThresholds {
    /// A segment is sparse when less than this percentage of its records or bytes is live. Default:
    /// 50.
    pub live_percent: u64,
    /// The segment holds more records than this. Default: 2000.
    pub records: u64,
    /// The segment is larger than this. Default: 1 MiB.
    pub bytes: u64,
    /// No record has been removed from the segment for this long. Default: 1 minute.
    pub age: Duration,
}

impl Default for GcThresholds {
    fn default() -> Self {
        Self {
            live_percent: 50,
            records: 2000,
            bytes: MIB,
            age: Duration::from_secs(60),
        }
    }
}
