//! The crate's error type.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use crate::{CommitNumber, LaneId, Position, QueueId};

/// The result of a store's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {operation} {}: {cause}", path.display())]
    Io {
        /// What was tried, such as `"write"`.
        operation: &'static str,
        /// The file or directory that the operation was tried on.
        path: PathBuf,
        /// What the operating system answered.
        cause: Arc<io::Error>,
    },

    /// Another store, in this process or another, has the directory open.
    #[error("{} is in use by another process", .0.display())]
    Locked(PathBuf),

    /// A file is of a format that this release does not know. Nothing was changed.
    #[error("{} has format version {version}, which this release cannot read", path.display())]
    UnknownVersion {
        /// The file.
        path: PathBuf,
        /// The version that it carries.
        version: u32,
    },

    /// The WAL or the manifest is damaged, so opening could lose commits. Nothing was changed.
    #[error(
        "{} is damaged at offset {offset}: {problem}; run `mq-fsck repair {}`",
        path.display(),
        folder.display()
    )]
    NeedsRepair {
        /// The store's directory.
        folder: PathBuf,
        /// The damaged file.
        path: PathBuf,
        /// Where in that file the damage starts.
        offset: u64,
        /// What is wrong there.
        problem: String,
    },

    /// A read found damaged records. They have been removed from the queue, and the next read
    /// continues after them.
    #[error("{0}")]
    Damaged(Box<Damage>),

    /// The disk has no space for more records. Nothing was appended. Reads and removals still work,
    /// and appends work again once space is free.
    #[error("the disk that holds {} is full", .0.display())]
    DiskFull(PathBuf),

    /// A write or sync failed. Commits that had not been applied by then may or may not be on disk.
    /// The store does nothing more until it is opened again.
    #[error("the store has stopped: {0}")]
    Poisoned(Arc<Error>),

    /// The store has been closed.
    #[error("the store is closed")]
    Closed,

    /// The queue was never created, or has been dropped.
    #[error("{0} does not exist")]
    NoSuchQueue(QueueId),

    /// A queue cannot be created under this id; see [`QueueId`].
    #[error("the id of {0} has been used before")]
    QueueIdUsed(QueueId),

    /// A commit does not continue the state that it is applied to, so this store differs from the
    /// one that prepared the commit.
    #[error("commit {commit} does not fit the store: {problem}")]
    Diverged {
        /// The commit.
        commit: CommitNumber,
        /// What does not fit.
        problem: String,
    },

    /// The log no longer holds this commit. A node that needs it needs a snapshot.
    #[error("the log no longer holds commit {0}")]
    NotRetained(CommitNumber),

    /// A call breaks a rule of the [replicated log](crate::replication), or bytes from another node
    /// are malformed. Nothing was changed.
    #[error("{0}")]
    Replication(String),

    /// A size exceeds its limit. Nothing was changed.
    #[error("{what} is {bytes} bytes, over the limit of {limit}")]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// Its size.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
}

pub(crate) const READ: &str = "read";
pub(crate) const SYNC: &str = "sync";

impl Error {
    pub(crate) fn replication(problem: impl ToString) -> Self {
        Self::Replication(problem.to_string())
    }

    /// The error of a store that this one has stopped. It is no shortage, whatever its cause.
    pub(crate) fn into_fatal(self) -> Self {
        match self {
            Self::Poisoned(_) => self,
            cause => Self::Poisoned(Arc::new(cause)),
        }
    }

    /// Whether a file could not be read. Such an error leaves the store unchanged.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(
            self,
            Self::Io {
                operation: READ,
                ..
            } | Self::UnknownVersion { .. }
        )
    }

    /// Whether this is a *shortage*: the operation lacked only disk space or a file descriptor, and
    /// may be retried.
    pub(crate) fn is_shortage(&self) -> bool {
        self.lacks_space()
            || matches!(self, Self::Io { cause, .. }
                if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
    }

    /// Whether the operation only lacked disk space.
    ///
    /// A sync that runs out of space does not count, because the kernel may have dropped the data.
    pub(crate) fn lacks_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { operation, cause, .. }
            if *operation != SYNC && matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

/// Records that were lost to damage in a segment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// The lane that held them.
    pub lane: LaneId,
    /// The live records in this range are lost.
    pub positions: Range<Position>,
    /// How many those were.
    pub records: u64,
    /// The damaged file.
    pub path: PathBuf,
    /// The part of the file that should have held them.
    pub bytes: Range<u64>,
    /// The quarantined copy of those bytes; `None` if the file no longer has any of them.
    pub saved_copy: Option<PathBuf>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} is damaged at offset {}: lost {} record(s) at positions {}..{} of {}, lane {}; ",
            self.path.display(),
            self.bytes.start,
            self.records,
            self.positions.start,
            self.positions.end,
            self.lane.queue,
            self.lane.number,
        )?;
        match &self.saved_copy {
            Some(copy) => write!(f, "the bytes are saved as {}", copy.display()),
            None => write!(f, "the bytes are missing"),
        }
    }
}
