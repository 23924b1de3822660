//! How a request went, and what must be on disk before its answer is sent.

use super::Context;
use super::batcher::BatchId;
use crate::core::api::{Answer, ConnectionKey};

/// How a request went, short of failing.
pub(crate) enum Outcome {
    /// The answer is sent once the batch is applied.
    Answer(Answer, BatchId),
    /// It is answered in some other way, or never.
    Pending,
    /// It cannot be taken now. The connection is woken when it can.
    Retry,
}

impl Outcome {
    pub(crate) fn now(answer: Answer) -> Self {
        Self::Answer(answer, BatchId::default())
    }

    /// An answer that waits for a batch, which is written at once.
    pub(crate) fn once_applied(answer: Answer, batch: BatchId, cx: &mut Context) -> Self {
        cx.batcher.flush_now(batch);
        Self::Answer(answer, batch)
    }

    /// An answer that waits for every change to the definitions so far, if it is about something stored or
    /// this step has changed them. The change that it vouches for may be another client's.
    pub(crate) fn once_recorded(answer: Answer, is_stored: bool, cx: &Context) -> Self {
        if is_stored || cx.has_recorded {
            Self::Answer(answer, cx.batcher.last_attached())
        } else {
            Self::now(answer)
        }
    }

    /// The request is offered again when the store, the catalog or a queue has made progress.
    pub(crate) fn stall(connection: ConnectionKey, cx: &mut Context) -> Self {
        cx.stall(connection);
        Self::Retry
    }
}
