//! Where a core's commits go: straight to the store, or through a cluster's log.

use mq_storage::{Admission, Commit, CommitNumber, Error, Store};

#[derive(Default)]
pub(crate) struct Submitted {
    /// It is 0 if only transient queues have changed.
    pub number: CommitNumber,
    /// The caller has to have the commit written.
    pub is_left_to_caller: bool,
}

/// No method blocks. A log that is no longer this core's fails with [`Error::Closed`].
pub(crate) trait CommitLog: Send + Sync {
    /// With `may_defer`, the caller is willing to have the commit written.
    fn submit(&self, commit: Commit, may_defer: bool) -> Result<Submitted, Error>;

    /// The number of the last commit that has been applied.
    fn applied(&self) -> Result<CommitNumber, Error>;

    /// Has the submitted commits written without delay.
    fn request_flush(&self);

    /// Whether other nodes can take records of this size, which this node's store has admitted.
    fn admission(&self, _footprint: u64) -> Admission {
        Admission::Open
    }

    /// Whether the next commit should wait, and take in further changes. If so, the core will be woken.
    fn holds_back(&self) -> bool {
        false
    }

    /// Whether it is certain that no other core has taken over.
    fn is_current(&self) -> bool {
        true
    }
}

impl CommitLog for Store {
    fn submit(&self, commit: Commit, may_defer: bool) -> Result<Submitted, Error> {
        let receipt = if may_defer {
            self.submit_deferred(commit)
        } else {
            Store::submit(self, commit)
        }?;
        Ok(Submitted {
            number: receipt.number(),
            is_left_to_caller: receipt.is_left_to_caller(),
        })
    }

    fn applied(&self) -> Result<CommitNumber, Error> {
        Ok(self.progress()?.reached)
    }

    fn request_flush(&self) {
        self.request_wal_flush();
    }
}
