//! Identifiers of queues, lanes, records and commits.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

/// Names a queue, and says whether the queue outlives the process.
///
/// The caller chooses the number. It must be higher than that of every earlier queue of the same
/// kind (durable or transient), so that an id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub(crate) u64);

impl QueueId {
    const TRANSIENT: u64 = 1 << 63;

    /// A queue whose committed records survive a crash. The top bit of `number` is ignored.
    pub const fn durable(number: u64) -> Self {
        Self(number & !Self::TRANSIENT)
    }

    /// A queue that bypasses the WAL and is gone after a restart. It lives in memory, and spills to
    /// a scratch directory when memory is short. It is distinct from the durable queue with the
    /// same number.
    pub const fn transient(number: u64) -> Self {
        Self(number | Self::TRANSIENT)
    }

    /// The number that this id was made from.
    pub const fn number(self) -> u64 {
        self.0 & !Self::TRANSIENT
    }

    /// Whether the queue survives a restart.
    pub const fn is_durable(self) -> bool {
        self.0 & Self::TRANSIENT == 0
    }

    /// One of this queue's lanes. Every lane exists, empty, from the queue's creation.
    pub const fn lane(self, number: u16) -> LaneId {
        LaneId {
            queue: self,
            number,
        }
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_durable() { "" } else { "transient " };
        write!(f, "{kind}queue {}", self.number())
    }
}

/// Names a *lane*: one of the independent FIFOs that make up a queue. Records that stay in one lane
/// do not block reads of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    /// The queue that the lane belongs to.
    pub queue: QueueId,
    /// Any number; its meaning is the caller's.
    pub number: u16,
}

/// A record's index in its lane. Positions count up from 0 without gaps, and the position of a
/// committed record never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl Position {
    /// Lies at or before every record.
    pub const MIN: Self = Self(0);
    /// Lies after every record.
    pub const MAX: Self = Self(u64::MAX);
}

impl Add<u64> for Position {
    type Output = Self;

    #[inline]
    fn add(self, records: u64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl AddAssign<u64> for Position {
    #[inline]
    fn add_assign(&mut self, records: u64) {
        *self = *self + records;
    }
}

impl Sub for Position {
    type Output = u64;

    /// How many positions lie from `earlier` up to `self`; 0 if `earlier` is later.
    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Orders appends across all lanes and queues of a store: a later append has a higher sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sequence(pub u64);

/// Numbers the commits that touch durable queues, from 1 and without gaps. The default, 0, stands
/// for no commit, and always counts as applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitNumber(pub(crate) u64);

impl CommitNumber {
    /// Lies after every commit.
    pub const MAX: Self = Self(u64::MAX);

    /// The commit with this number, such as one that a program has stored.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number itself.
    pub const fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for CommitNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names an entry of the log. Two logs that hold the same id are the same up to that entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogId {
    /// The term of the leader that created the entry. It is 0 in a store that was never replicated.
    pub term: u64,
    /// The entry's place in the log.
    pub index: CommitNumber,
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {} of term {}", self.index, self.term)
    }
}
