//! What a connection's handles share with the one task that drives its socket.
//!
//! Handles write requests into the [`State`] under its lock. The driver task sends the requests and
//! dispatches the answers. The state holds no handle, so no handle's `Drop` can run under the lock.

mod answer;
mod channels;
mod driver;
mod input;
mod outbox;
mod recovery;
mod resend;
mod socket;
mod state;
mod topology;
mod transaction;
mod wire;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use mq_proto::native::{Received, Request};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

pub(crate) use channels::{DeliveryBatch, Epoch};
pub(crate) use driver::start;
pub(crate) use outbox::Settlement;
use state::State;

use crate::{Error, Options, Result};

pub(crate) struct Shared {
    pub(crate) options: Options,
    /// Replaces the password of the options.
    secret: Mutex<Option<String>>,
    state: Mutex<State>,
    /// Wakes the driver.
    work: Notify,
    /// Wakes callers that wait for buffer space or for a reconnect.
    room: Notify,
}

impl Shared {
    /// Changes the state under its lock, and wakes the driver if there are now frames to send.
    #[inline]
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut state);
        let wake = state.claim_wake();
        drop(state);
        if wake {
            self.work.notify_one();
        }
        result
    }

    /// Repeats `attempt` until it returns a value or fails, for at most the time-out.
    pub(crate) async fn admit<T>(
        &self,
        mut attempt: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Instant::now() + self.options.timeout;
        loop {
            let room = self.room.notified();
            if let Some(admitted) = self.update(&mut attempt)? {
                return Ok(admitted);
            }
            if timeout_at(deadline, room).await.is_err() {
                return Err(Error::NotSent(self.update(|state| state.wait_reason())));
            }
        }
    }

    /// Sends a request, and gives its answer and the channel's epoch when it was sent.
    pub(crate) async fn call(
        &self,
        channel: u32,
        request: Request,
        extra_time: Duration,
    ) -> Result<(Received, u64)> {
        let deadline = Instant::now() + self.options.timeout + extra_time;
        let (answer, id, epoch) = self.admit(|state| state.call(channel, &request)).await?;
        let mut call = Call {
            shared: self,
            id,
            channel,
            epoch,
            answer,
        };
        match timeout_at(deadline, &mut call.answer).await {
            Ok(Ok(answer)) => Ok((answer?, epoch)),
            Ok(Err(_)) => Err(runtime_stopped()),
            Err(_) => Err(Error::timed_out()),
        }
    }

    pub(crate) fn set_secret(&self, secret: &str) {
        *self.secret.lock().unwrap_or_else(PoisonError::into_inner) = Some(secret.to_owned());
    }

    fn options_for_reconnect(&self) -> Options {
        let mut options = self.options.clone();
        let secret = self.secret.lock().unwrap_or_else(PoisonError::into_inner);
        options.login.password = secret.clone().unwrap_or(options.login.password);
        options
    }

    pub(crate) fn close(&self) {
        self.update(State::begin_close);
        self.work.notify_one();
        self.room.notify_waiters();
    }
}

/// A request in flight. A pull that is dropped is cancelled, and messages that it has taken are requeued.
struct Call<'a> {
    shared: &'a Shared,
    id: u64,
    channel: u32,
    epoch: u64,
    answer: oneshot::Receiver<Result<Received>>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.answer.is_terminated() {
            return;
        }
        self.answer.close();
        let answer = self.answer.try_recv();
        let channel = self.channel;
        self.shared.update(|state| match answer {
            Ok(Ok(answer)) => state.requeue(channel, Some(self.epoch), &answer.batch.deliveries),
            _ => state.cancel_pull(channel, self.id),
        });
    }
}

pub(crate) fn runtime_stopped() -> Error {
    Error::Closed("the runtime that drove the connection has stopped".into())
}
