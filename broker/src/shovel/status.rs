//! What a shovel is doing, with the field names of RabbitMQ's API.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Starting,
    Running,
    /// It tries again after its delay.
    Terminated,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Status {
    state: State,
    /// The last failure, until a further message is confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// How many messages the destination has confirmed since the shovel started on this node.
    forwarded: u64,
    /// How many it holds that are not confirmed.
    pending: usize,
    /// How many more it will take, if it is to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining: Option<u64>,
}

impl Status {
    pub(crate) fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub(crate) fn forwarded(&self) -> u64 {
        self.forwarded
    }

    pub(super) fn start(&mut self) {
        if self.state == State::Starting || self.pending == 0 {
            tracing::info!("a shovel is running");
            self.reason = None;
        }
        self.state = State::Running;
    }

    /// Logs the failure, unless it only repeats the last.
    pub(super) fn fail(&mut self, failure: impl Display) {
        let reason = failure.to_string();
        if self.reason.as_ref() != Some(&reason) {
            tracing::warn!(reason, "a shovel has failed");
        }
        (self.state, self.reason) = (State::Terminated, Some(reason));
    }

    pub(super) fn count(&mut self, confirmed: usize, pending: usize, remaining: Option<u64>) {
        self.reason.take_if(|_| confirmed > 0);
        self.forwarded += confirmed as u64;
        (self.pending, self.remaining) = (pending, remaining);
    }
}
