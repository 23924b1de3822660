//! Counts what one request and its answer hold against `receive-memory`.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};

use super::error::Result;
use crate::core::{Answer, Delivery, EventKind};
use crate::driver::Node;

/// The size of the buffers through which messages are sent. It is more than a share may hold
/// uncounted, so that a request waits for memory before it has read any message.
const ANSWER_BYTES: usize = 256 << 10;

/// What a message in an answer takes, beside its bytes.
const MESSAGE_BYTES: usize = 256;

/// Makes the reservations of all requests.
#[derive(Clone)]
pub(super) struct Reservations {
    node: Arc<Node>,
    reading: Arc<Mutex<()>>,
}

/// A share of the budget, which is given back when the last clone is dropped.
///
/// A share borrows the node, so a task owns it. A clone can then go along with work on another thread,
/// which outlives its request if the client hangs up.
#[derive(Clone)]
pub(super) struct Reservation {
    changes: mpsc::Sender<Change>,
    /// Held while messages are read, since their size is known and counted only afterwards. Its
    /// holder never waits for the budget.
    reading: Arc<Mutex<()>>,
}

struct Change {
    bytes: usize,
    waits: bool,
    may_go_on: oneshot::Sender<bool>,
}

impl Reservations {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            reading: Arc::default(),
        }
    }

    pub(super) fn open(&self) -> Reservation {
        let Self { node, reading } = self.clone();
        let (changes, mut received) = mpsc::channel::<Change>(1);
        tokio::spawn(async move {
            let mut share = node.budget().share();
            while let Some(mut change) = received.recv().await {
                let may_go_on = share.hold(change.bytes);
                if !may_go_on && change.waits {
                    tokio::select! {
                        () = share.wait() => {}
                        () = change.may_go_on.closed() => {}
                    }
                }
                _ = change.may_go_on.send(may_go_on || change.waits);
            }
        });
        Reservation { changes, reading }
    }
}

impl Reservation {
    /// Notes how much the request holds or is about to, and waits until it may go on.
    pub(super) async fn hold(&self, bytes: usize) {
        self.change(bytes, true).await;
    }

    /// Waits for memory, and then for the answer of `requesting`, a pull or a browse. `held` counts the
    /// bytes of all messages that the request has read.
    pub(super) async fn read(
        &self,
        held: &mut usize,
        requesting: impl Future<Output = Result<EventKind, crate::core::BrokerError>>,
    ) -> Result<EventKind> {
        let _reading = loop {
            self.hold(ANSWER_BYTES + *held).await;
            let reading = self.reading.lock().await;
            if self.change(ANSWER_BYTES + *held, false).await {
                break reading;
            }
        };
        let answer = requesting.await?;
        *held += match &answer {
            EventKind::Answered(_, Answer::Pulled { deliveries, .. }) => {
                deliveries.iter().map(size).sum()
            }
            EventKind::Answered(_, Answer::Page(page)) => {
                page.messages.iter().map(|one| size(&one.delivery)).sum()
            }
            _ => 0,
        };
        self.change(ANSWER_BYTES + *held, false).await;
        Ok(answer)
    }

    async fn change(&self, bytes: usize, waits: bool) -> bool {
        let (may_go_on, answer) = oneshot::channel();
        let change = Change {
            bytes,
            waits,
            may_go_on,
        };
        // These fail only when the runtime shuts down.
        _ = self.changes.send(change).await;
        answer.await.unwrap_or(true)
    }
}

fn size(delivery: &Delivery) -> usize {
    delivery.envelope.len() + MESSAGE_BYTES
}
