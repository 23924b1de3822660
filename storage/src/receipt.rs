//! The handle on a submitted commit.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::engine::Engine;
use crate::pipeline::Appended;
use crate::{CommitNumber, LaneId, Position, Result};

/// A commit that has been submitted. Dropping this does not withdraw the commit.
///
/// [`wait`](Self::wait) for it, or `.await` it under any executor. Once either succeeds, the commit and
/// all before it are visible, and survive what the store's [`Fsync`](crate::Fsync) policy says.
pub struct Receipt {
    pub(crate) engine: Arc<Engine>,
    pub(crate) number: CommitNumber,
    pub(crate) appended: Appended,
}

impl Receipt {
    /// The commit's number, to compare with [`Store::progress`](crate::Store::progress). It is 0 if
    /// the commit touched only transient queues.
    pub fn number(&self) -> CommitNumber {
        self.number
    }

    /// The positions that its records have, for each lane that it appended to.
    pub fn appended(&self) -> &[(LaneId, Range<Position>)] {
        &self.appended
    }

    /// Blocks until the commit is reached.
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
        if state.pipeline.progress.reached >= self.number {
            return Poll::Ready(Ok(()));
        }
        state.check_health()?;
        state
            .pipeline
            .wakers
            .insert(self.number, context.waker().clone());
        self.engine.hasten(&mut state);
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
