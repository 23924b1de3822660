//! Durable FIFO queues of opaque bytes, stored in a directory.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let store = mq_storage::Store::open(&dir)?;
//! let jobs = store.queue("jobs")?;
//!
//! jobs.push("resize 1.png")?; // On disk when this returns.
//!
//! for job in jobs.read(100)? {
//!     println!("{:?}", job.payload);
//!     jobs.ack(job.position)?; // Without this, the job is back after a restart.
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Guarantees
//!
//! - **A push that has returned survives a power cut**, until it is acknowledged. [`Fsync`] has
//!   faster policies that promise less.
//! - **A [`Commit`] is atomic**, across any number of queues. A read never sees a record that a
//!   crash could take back.
//! - **Damage stays local and is reported.** A damaged record is never returned: the read fails once
//!   with [`Error::Damaged`], a copy of the bytes is saved, and the next read continues.
//! - **Memory and the time to open do not grow with the backlog**, and disk space follows live data.
//! - **A full disk refuses pushes and nothing else.** A failed write or sync stops the store.
//!
//! # Threads and async
//!
//! [`Store`] and [`Queue`] are cheap to clone and safe to share. Concurrent commits share one sync
//! (group commit), so more threads, or [`Queue::push_all`], give more throughput. Async code calls
//! [`Store::submit`], which does not block, and awaits the [`Receipt`] under any executor:
//!
//! ```
//! use mq_storage::{Commit, Queue, Result, Store};
//!
//! async fn push(store: &Store, queue: &Queue, payload: &[u8]) -> Result<()> {
//!     let mut commit = Commit::new();
//!     commit.append(&[queue.lane()], &[payload]);
//!     store.submit(commit)?.await
//! }
//! ```
//!
//! A store runs three threads of its own, and needs a Unix file system. Its directory takes 22 MiB
//! when empty, for the WAL and a reserve of disk space, or under 1 MiB with [`Options::small`].
//!
//! # Terms
//!
//! - A queue consists of *lanes*, which are independent FIFOs. A [`Queue`] handle uses lane 0.
//! - A commit is first written to the *write-ahead log* (WAL), which all queues share.
//! - The commit is then *applied*: reads can see it, and its [`Receipt`] completes.
//! - A *checkpoint* moves the records that are still live into *segments*, which are files that
//!   each belong to one lane. It records the result in the *manifest*.
//!
//! The [`offline`] module checks and repairs a store that is not open, and the [`replication`]
//! module makes a store one replica of a cluster.

mod attachments;
mod attempts;
mod batch;
mod changes;
mod commit;
mod digest;
pub mod disk;
mod engine;
mod error;
mod format;
mod group_commit;
mod id;
mod index;
mod layout;
mod lifecycle;
mod lock;
mod locked;
mod maintenance;
mod manifest;
mod mirror;
pub mod offline;
mod options;
mod payloads;
mod positions;
mod pressure;
mod queue;
mod read;
mod receipt;
mod record;
mod recovery;
mod replay;
pub mod replication;
mod scrub;
mod segment;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod snapshot;
mod space;
mod statistics;
mod store;
mod vote;
mod wal;

pub use attachments::Attachment;
pub use attempts::Attempts;
pub use bytes::Bytes;
pub use commit::{Commit, MAX_COMMIT_BYTES, MAX_NAME_BYTES};
pub use error::{Damage, Error, Result};
pub use format::FORMAT_VERSION;
pub use group_commit::Progress;
pub use id::{CommitNumber, LaneId, LogId, Position, QueueId, Sequence};
pub use index::LaneStatus;
pub use locked::LockedFolder;
pub use options::{Fsync, GcThresholds, Options};
pub use positions::Positions;
pub use pressure::Admission;
pub use queue::Queue;
pub use receipt::Receipt;
pub use record::{Budget, Record};
pub use scrub::{Scrub, Scrubbed};
pub use snapshot::{Snapshot, SnapshotFile};
pub use statistics::{Latencies, Statistics};
pub use store::{QueueStatus, Store};
