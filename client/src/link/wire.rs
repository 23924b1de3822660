//! The frames that wait for the socket, and the requests that wait for answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use mq_proto::native::{Received, Request};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::confirm::Verdict;
use crate::{Error, Result};

/// What to do with a request's answer.
pub(super) enum Pending {
    /// Note the request's effect, and pass the answer to whoever still waits for it.
    Call(Box<Request>, Option<oneshot::Sender<Result<Received>>>),
    /// A request that is repeated after a reconnect.
    Restore(Box<Request>),
    Publish(Unconfirmed),
    Settle,
}

/// A batch of publishes with no answer yet.
pub(super) struct Unconfirmed {
    pub(super) verdict: Arc<Verdict>,
    pub(super) deadline: Instant,
    pub(super) count: usize,
    pub(super) bytes: usize,
}

/// Belongs to one socket: nothing in it is carried over a reconnect.
#[derive(Default)]
pub(super) struct Wire {
    pub(super) out: Vec<u8>,
    pub(super) pending: BTreeMap<u64, Pending>,
    pub(super) unconfirmed_count: usize,
    pub(super) unconfirmed_bytes: usize,
    last_request_id: u64,
}

impl Wire {
    /// Gives the id for a request that the caller is about to write to `out`.
    pub(super) fn expect(&mut self, pending: Pending) -> u64 {
        self.last_request_id += 1;
        self.pending.insert(self.last_request_id, pending);
        self.last_request_id
    }

    pub(super) fn send(&mut self, channel: u32, mut request: Request, pending: Pending) {
        request.set_ids(self.expect(pending), channel);
        request.encode(&mut self.out);
    }

    pub(super) fn take_pending(&mut self, request_id: u64) -> Option<Pending> {
        let pending = self.pending.remove(&request_id)?;
        if let Pending::Publish(batch) = &pending {
            self.unconfirmed_count -= batch.count;
            self.unconfirmed_bytes -= batch.bytes;
        }
        Some(pending)
    }

    /// Overdue batches stay counted until answered, so a stalled broker cannot grow the buffers.
    pub(super) fn expire(&self, now: Instant) {
        for pending in self.pending.values() {
            if let Pending::Publish(batch) = pending
                && batch.deadline <= now
            {
                batch.verdict.give(Err(Error::timed_out()));
            }
        }
    }

    /// Drops what is unsent, and tells all who wait that no answer will come.
    pub(super) fn abandon(&mut self, reason: &str) {
        let unknown = || Error::Unknown(reason.into());
        for pending in std::mem::take(self).pending.into_values() {
            match pending {
                Pending::Publish(batch) => batch.verdict.give(Err(unknown())),
                Pending::Call(_, Some(caller)) => drop(caller.send(Err(unknown()))),
                _ => {}
            }
        }
    }
}
