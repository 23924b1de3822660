//! The handle on a submitted commit.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::engine::Engine;
use crate::index::Appended;
use crate::{CommitNumber, LaneId, Position, Result};

/// A commit that has been submitted. Dropping the receipt does not cancel the commit.
///
/// Call [`wait`](Self::wait), or `.await` the receipt under any executor. Once either succeeds,
/// this commit and all earlier ones are applied: they are visible, and as durable as the store's
/// [`Fsync`](crate::Fsync) policy says.
pub struct Receipt {
    engine: Arc<Engine>,
    number: CommitNumber,
    appended: Appended,
    is_left_to_caller: bool,
}

impl Receipt {
    pub(crate) fn new(engine: Arc<Engine>, number: CommitNumber, appended: Appended) -> Self {
        Self {
            engine,
            number,
            appended,
            is_left_to_caller: false,
        }
    }

    pub(crate) fn left_to_caller(self, is_left_to_caller: bool) -> Self {
        Self {
            is_left_to_caller,
            ..self
        }
    }

    /// Whether the store has left it to the caller to write this
    /// [deferred](crate::Store::submit_deferred) commit. The caller should then wait for it at once.
    pub fn is_left_to_caller(&self) -> bool {
        self.is_left_to_caller
    }

    /// The commit's number, to compare with [`Store::progress`](crate::Store::progress). It is 0 if
    /// the commit touched only transient queues.
    pub fn number(&self) -> CommitNumber {
        self.number
    }

    /// The positions of the commit's new records, for each lane that it appended to.
    pub fn appended(&self) -> &[(LaneId, Range<Position>)] {
        &self.appended
    }

    /// Blocks until the commit is applied.
    ///
    /// # Errors
    ///
    /// [`Error::Poisoned`](crate::Error::Poisoned) if the disk failed first.
    pub fn wait(&self) -> Result<()> {
        self.engine.wait(&mut self.engine.state.lock(), self.number)
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.engine.state.lock();
        if state.commits.applied() >= self.number {
            return Poll::Ready(Ok(()));
        }
        state.check_health()?;
        let waker = context.waker().clone();
        state.commits.wake_when_applied(self.number, waker);
        self.engine.wake_writer(&mut state);
        Poll::Pending
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("number", &self.number)
            .field("appended", &self.appended)
            .finish()
    }
}
