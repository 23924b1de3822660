//! What a workload needs of a protocol, so that its logic is written once for both.

mod amqp;
mod native;
mod target;

use futures_util::stream::{FuturesUnordered, StreamExt};
use mq_client::Table;

pub(crate) use amqp::Amqp;
pub(crate) use native::Native;
pub(crate) use target::{Protocol, Target};

use crate::error::Result;

/// Connects to the first target that does not relay, or else to any. There is at least one.
pub(crate) async fn open_best<L: Transport>(targets: &[Target]) -> Result<(L, Target)> {
    let open = async |target: &Target| Ok((L::open(target).await?, target.clone()));
    let mut attempts: FuturesUnordered<_> = targets.iter().map(open).collect();
    let mut best = None::<Result<(L, Target)>>;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok((ref transport, _)) if !transport.is_relayed() => return outcome,
            _ if best.as_ref().is_none_or(Result::is_err) => best = Some(outcome),
            _ => {}
        }
    }
    best.expect("there is a target")
}

/// A connection with one channel.
///
/// Messages move in batches: `publish` and `settle` buffer output, `wait` sends it and reads input,
/// and the `next_` methods return that input. Those calls have no time-out of their own.
pub(crate) trait Transport: Sized + 'static {
    /// The handle with which a delivery is settled.
    type Tag;

    async fn open(target: &Target) -> Result<Self>;

    /// Whether a follower relays the connection to its leader.
    fn is_relayed(&self) -> bool;

    /// Makes the requests together, and adds up the messages that [`Request::Count`] finds.
    async fn request(&mut self, requests: &[Request<'_>]) -> Result<u64>;

    /// Says what this connection's messages look like, both those it sends and those it expects.
    async fn prepare(&mut self, template: Template) -> Result<()>;

    async fn publish(&mut self, message: Outgoing<'_>) -> Result<()>;

    fn next_confirm(&mut self) -> Result<Option<Confirm>>;

    /// Consumes the queues, which an [`Incoming`] names by their place here. A prefetch of 0 turns
    /// acks off.
    async fn subscribe(&mut self, queues: &[String], prefetch: u16) -> Result<()>;

    fn next_delivery<T>(
        &mut self,
        inspect: impl FnOnce(Incoming<'_>) -> T,
    ) -> Result<Option<(Self::Tag, T)>>;

    fn settle(&mut self, tag: Self::Tag, requeue: bool) -> Result<()>;

    async fn flush(&mut self) -> Result<()>;

    /// Sends the buffered output, and waits for more input. It is cancel-safe.
    async fn wait(&mut self) -> Result<()>;

    /// Returns once the broker has taken all that was sent.
    async fn close(self) -> Result<()>;
}

/// Everything that is declared is durable, and deleting what does not exist succeeds.
pub(crate) enum Request<'a> {
    /// The name, type and arguments.
    DeclareExchange(&'a str, &'a str, &'a Table),
    DeleteExchange(&'a str),
    DeclareQueue(String, &'a Table),
    DeleteQueue(String),
    Count(String),
    /// The exchange, queue and key.
    Bind(&'a str, String, String),
    Unbind(&'a str, String, String),
}

/// What all the messages of a connection have in common.
#[derive(Clone, Default)]
pub(crate) struct Template {
    pub(crate) exchange: String,
    pub(crate) persistent: bool,
    pub(crate) headers: Table,
    pub(crate) delayed: bool,
    pub(crate) confirmed: bool,
    pub(crate) wants_reply: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) id: Option<&'a [u8]>,
    pub(crate) delay_ms: u32,
    /// The body is these two joined. The first is short.
    pub(crate) body: [&'a [u8]; 2],
}

pub(crate) struct Confirm {
    /// Counts the connection's messages from 1.
    pub(crate) number: u64,
    /// Whether it also covers all before it.
    pub(crate) multiple: bool,
    pub(crate) stored: bool,
}

pub(crate) struct Incoming<'a> {
    pub(crate) subscription: usize,
    pub(crate) redelivered: bool,
    /// Whether it has all the headers of the [`Template`]. The broker may add its own.
    pub(crate) has_headers: bool,
    /// Empty if there is none, as is `reply_to`.
    pub(crate) id: &'a [u8],
    pub(crate) reply_to: &'a [u8],
    pub(crate) body: &'a [u8],
}

/// Whether `found` has every field of `expected`, in any order.
fn includes(found: &Table, expected: &Table) -> bool {
    let (found, expected) = (&found.fields, &expected.fields);
    found.starts_with(expected) || expected.iter().all(|field| found.contains(field))
}
