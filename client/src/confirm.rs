//! The future of one publish, and the verdict that a whole batch of them shares.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};

use mq_proto::native::{NotStored, code};

use crate::{Error, Result};

/// Resolves when the broker has stored a message, or with the reason that it has not:
/// [`Error::Unroutable`], [`Error::Refused`] or [`Error::Unknown`].
///
/// In a [transaction](crate::Channel::enable_transactions), success means only that it was taken.
///
/// The time-out runs from the publish, polled or not, and is noticed at most a tenth late. Dropping
/// this does not stop the message.
#[derive(Debug)]
#[must_use = "only this tells whether the message was stored"]
pub struct Confirm {
    verdict: Arc<Verdict>,
    index: u32,
    /// Its place among the verdict's wakers, so that polling again replaces rather than adds.
    waker_slot: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Verdict {
    outcome: OnceLock<Result<Vec<NotStored>>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Verdict {
    /// Only the first outcome counts: an answer that comes after the time-out changes nothing.
    pub(crate) fn give(&self, outcome: Result<Vec<NotStored>>) {
        if self.outcome.set(outcome).is_ok() {
            let wakers = std::mem::take(&mut *self.wakers());
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    fn wakers(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Confirm {
    pub(crate) fn new(verdict: Arc<Verdict>, index: u32) -> Self {
        Self {
            verdict,
            index,
            waker_slot: None,
        }
    }

    /// A second handle, for one message of each batch.
    pub(crate) fn if_first_of_batch(&self) -> Option<Self> {
        (self.index == 0).then(|| Self::new(self.verdict.clone(), 0))
    }

    /// The first failure in its batch, or success, once that is known.
    pub(crate) fn batch_outcome(&self) -> Option<Result<()>> {
        Some(match self.verdict.outcome.get()? {
            Ok(not_stored) => not_stored
                .first()
                .map_or(Ok(()), |entry| Err(failure(entry))),
            Err(error) => Err(error.clone()),
        })
    }

    #[inline]
    fn outcome(&self) -> Option<Result<()>> {
        let not_stored = match self.verdict.outcome.get()? {
            Ok(not_stored) => not_stored,
            Err(error) => return Some(Err(error.clone())),
        };
        let found = not_stored.binary_search_by_key(&self.index, |entry| entry.index);
        Some(found.map_or(Ok(()), |at| Err(failure(&not_stored[at]))))
    }
}

fn failure(entry: &NotStored) -> Error {
    match entry.code {
        code::NO_ROUTE => Error::Unroutable,
        code => Error::Refused {
            code,
            reason: entry.reason.clone(),
        },
    }
}

impl Future for Confirm {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        let mut wakers = this.verdict.wakers();
        // The verdict may have come, and taken the wakers, before the lock was had.
        if let Some(outcome) = this.outcome() {
            return Poll::Ready(outcome);
        }
        match this.waker_slot {
            Some(slot) => wakers[slot].clone_from(context.waker()),
            None => {
                this.waker_slot = Some(wakers.len());
                wakers.push(context.waker().clone());
            }
        }
        Poll::Pending
    }
}
