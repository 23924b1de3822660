//! Group commit: takes each commit from submitted, to written, to synced, to applied.
//!
//! The WAL is a pipeline of two stages. The *write stage* encodes the pending commits as one group,
//! and writes it. The *sync stage* syncs all that has been written, and applies what is committed.
//! Each stage runs on one thread at a time, and any thread can run it. A caller that waits for its
//! own commit does so, which saves two context switches. Otherwise the background threads do.

mod batching;
mod stages;
mod submit;
mod thread;
mod unapplied;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) use stages::WriteOutcome;
pub(crate) use thread::STALL_RETRY;
pub(crate) use unapplied::Unapplied;

use crate::disk::File;
use crate::wal::{Entry, Marks, Writer};
use crate::{CommitNumber, Fsync, LogId, Options};
use batching::Batching;

/// How long the WAL is idle before a sync marker is written.
const SYNC_MARKER_DELAY: Duration = Duration::from_millis(20);

/// The last commit that has been submitted, synced, committed and applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The last commit that was submitted.
    pub submitted: CommitNumber,
    /// The last commit that was *applied*. Commits through this one are visible to reads, and are
    /// as durable as the [`Fsync`] policy says.
    pub reached: CommitNumber,
    /// Commits through this one survive a power cut, whatever the policy.
    pub synced: CommitNumber,
    /// Commits through this one will not be truncated from a [replicated log](crate::replication).
    /// Each is applied once it is also synced. In any other store this equals `reached`.
    pub committed: CommitNumber,
}

pub(crate) struct GroupCommit {
    log: Unapplied,
    written: CommitNumber,
    /// The commits through this one are written, and synced if they have to be.
    flushed: CommitNumber,
    marks: Marks,
    /// The marks in the last group header.
    logged_marks: Marks,
    /// The last written commit that must be synced before it is applied.
    must_sync: CommitNumber,
    fsync: Fsync,
    is_replicated: bool,
    /// `None` while a thread runs the write stage.
    writer: Option<Writer>,
    is_syncing: bool,
    /// The only WAL file that can hold unsynced commits.
    file: Arc<File>,
    batching: Batching,
    /// When a caller was told to write the pending commits itself.
    left_to_caller: Option<Instant>,
    unsynced_since: Option<Instant>,
    last_write: Instant,
    /// The wakers of the receipts that are being awaited.
    wakers: BTreeMap<CommitNumber, Waker>,
    thread: thread::ThreadState,
}

/// A stage of the pipeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Sync,
    Write,
}

impl GroupCommit {
    /// Continues a log that is all on disk.
    pub(crate) fn new(writer: Writer, log: Unapplied, options: &Options) -> Self {
        let last = log.last().index;
        let marks = Marks {
            synced: last,
            committed: log.applied().index,
        };
        Self {
            log,
            written: last,
            flushed: last,
            marks,
            logged_marks: marks,
            must_sync: last,
            fsync: if options.replicated {
                Fsync::Always
            } else {
                options.fsync
            },
            is_replicated: options.replicated,
            file: writer.file().clone(),
            writer: Some(writer),
            is_syncing: false,
            batching: Batching::default(),
            left_to_caller: None,
            unsynced_since: None,
            last_write: Instant::now(),
            wakers: BTreeMap::new(),
            thread: Default::default(),
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress {
            submitted: self.log.last().index,
            reached: self.applied(),
            synced: self.marks.synced,
            committed: self.marks.committed,
        }
    }

    pub(crate) fn log(&self) -> &Unapplied {
        &self.log
    }

    /// The last commit that reads can see.
    pub(crate) fn applied(&self) -> CommitNumber {
        self.log.applied().index
    }

    pub(crate) fn written(&self) -> CommitNumber {
        self.written
    }

    /// Whether every submitted commit is written, and synced if it has to be.
    pub(crate) fn is_flushed(&self) -> bool {
        self.flushed == self.log.last().index
    }

    /// Whether commits wait to be written behind some that are synced and not committed.
    pub(crate) fn is_behind_uncommitted(&self) -> bool {
        self.marks.committed < self.flushed && self.written < self.log.last().index
    }

    /// Whether a thread runs one of the stages.
    pub(crate) fn is_busy(&self) -> bool {
        self.writer.is_none() || self.is_syncing
    }

    pub(crate) fn wake_when_applied(&mut self, number: CommitNumber, waker: Waker) {
        self.wakers.insert(number, waker);
        self.note_waiter(number);
    }

    pub(crate) fn take_wakers(&mut self) -> impl Iterator<Item = Waker> + use<> {
        std::mem::take(&mut self.wakers).into_values()
    }

    /// Raises the committed mark of a replicated log.
    pub(crate) fn commit(&mut self, through: CommitNumber) {
        let through = through.min(self.log.last().index);
        self.marks.committed = self.marks.committed.max(through);
    }

    /// Keeps the write stage from running until the writer is put back; `None` while it runs.
    fn take_writer(&mut self) -> Option<Writer> {
        self.writer.take()
    }

    fn put_writer(&mut self, writer: Writer) {
        if !Arc::ptr_eq(&self.file, writer.file()) {
            self.file = writer.file().clone();
        }
        self.writer = Some(writer);
    }

    /// Drops the commits after `last`, and returns them. The caller holds the writer, and has synced
    /// the WAL.
    pub(crate) fn truncate(&mut self, last: CommitNumber) -> Vec<Arc<Entry>> {
        let dropped = self.log.truncate(last.next());
        for mark in [
            &mut self.written,
            &mut self.flushed,
            &mut self.must_sync,
            &mut self.marks.synced,
            &mut self.logged_marks.synced,
        ] {
            *mark = last.min(*mark);
        }
        let pending = self.log.entries(self.written.next());
        self.batching.set_pending(pending.map(|entry| &**entry));
        dropped.into()
    }

    /// Continues after the last commit of a snapshot. The caller has truncated all that was not
    /// applied.
    pub(crate) fn skip_to(&mut self, last: LogId) {
        self.log = Unapplied::after(last);
        self.written = last.index;
        self.flushed = last.index;
        self.marks = Marks {
            synced: last.index,
            committed: last.index,
        };
        self.logged_marks = self.marks;
    }

    fn note_waiter(&mut self, number: CommitNumber) {
        if number > self.written {
            self.batching.note_waiter();
            self.left_to_caller = None;
        }
    }

    /// Whether a written commit cannot be applied before a sync.
    fn awaits_sync(&self) -> bool {
        self.must_sync > self.marks.synced
    }

    /// The stage that is due next, and when. A stage that is running is not due.
    fn next_stage(&self) -> Option<(Instant, Stage)> {
        let sync = self.sync_due().filter(|_| !self.is_syncing);
        let write = self.write_due().filter(|_| self.writer.is_some());
        let stages = [(sync, Stage::Sync), (write, Stage::Write)].into_iter();
        stages.filter_map(|(due, stage)| Some((due?, stage))).min()
    }

    fn sync_due(&self) -> Option<Instant> {
        match self.fsync {
            _ if self.awaits_sync() => self.unsynced_since,
            Fsync::Interval(interval) => self.unsynced_since?.checked_add(interval),
            Fsync::Always | Fsync::Never => None,
        }
    }

    fn write_due(&self) -> Option<Instant> {
        if let Some(since) = self.left_to_caller {
            return Some(since + batching::LONGEST_DELAY);
        }
        if self.written < self.log.last().index {
            // A sync that is due goes first, so that a thread that is alone cannot put it off.
            let is_sync_next = self.awaits_sync() && !self.is_syncing;
            return self
                .batching
                .due(self.awaits_sync())
                .filter(|_| !is_sync_next);
        }
        let needs_marker = self.logged_marks.max(self.marks) != self.logged_marks;
        (needs_marker && !self.awaits_sync()).then(|| self.last_write + SYNC_MARKER_DELAY)
    }
}
