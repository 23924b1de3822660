//! An async client for the mq message broker, on tokio.
//!
//! ```no_run
//! use mq_client::{Connection, Message, Queue};
//!
//! # #[tokio::main] async fn main() -> Result<(), mq_client::Error> {
//! let connection = Connection::open("mq://guest:guest@127.0.0.1:5680/").await?;
//! let channel = connection.channel().await?;
//! channel.declare_queue(Queue::durable("jobs")).await?;
//!
//! // Returns once the message is on the broker's disk.
//! channel.send(Message::new("jobs", "hello")).await?;
//!
//! let mut consumer = channel.consume("jobs").await?;
//! if let Some(delivery) = consumer.recv().await? {
//!     println!("{}", String::from_utf8_lossy(delivery.body()));
//!     delivery.ack()?;
//! }
//! connection.close().await
//! # }
//! ```
//!
//! For throughput use [`Channel::publish`], which returns a [`Confirm`] to await later. Publishes
//! and acks are batched automatically, and never wait on a timer.
//!
//! # Time-outs and cancelling
//!
//! Every call has a time-out ([`Options::timeout`]), and its error says what became of the request:
//! [`Error::NotSent`] is safe to try again, while after [`Error::Unknown`] the broker may have
//! carried it out. A publish is never sent twice, unless [`Options::resend_unconfirmed`] is on.
//!
//! Any future may be dropped. A request is sent whole or not at all. A channel, consumer or pull
//! ends when its last handle is dropped. Messages that were already in flight to it are requeued,
//! as by [`Delivery::nack`].
//!
//! # Reconnecting
//!
//! When the connection is lost, requests in flight fail with [`Error::Unknown`], and new requests
//! wait while the client reconnects with back-off. The client then declares again the exchanges,
//! queues and bindings that were declared through it, and restores channels, prefetch and
//! consumers. Handles stay valid.
//!
//! The broker requeues what was unacknowledged, so settling a delivery from before the loss fails
//! with [`Error::StaleDelivery`]. A consumer that cannot be restored ends with an error. A refused
//! login closes the connection permanently. A [transaction](Channel::enable_transactions) is never
//! carried over: it ends as [`Error::TransactionLost`], or as unknown if its commit was under way.
//!
//! For a cluster, list its nodes: `mq://user:password@a,b,c/`. The client picks the leader each time it
//! connects. With [`Options::resend_unconfirmed`] and a [deduplication window](Queue::deduplication_window),
//! a change of leader stores each message exactly once.
//!
//! # Job queues
//!
//! A job can be [delayed](Message::delay), [deduplicated](Queue::deduplication_window) and
//! [retried with back-off](Queue::retry). Dead letters can be [browsed](Channel::browse) and
//! [redriven](Channel::redrive). The example `job_queue` shows these together.
//!
//! # TLS
//!
//! An `mqs://` URL connects through TLS, by default to port 5681. The broker's certificate is always
//! verified, against the system's authorities or those of [`Options::ca_file`]. This needs the cargo
//! feature `tls`, which is on by default.
//!
//! # Limits
//!
//! | what | limit | at the limit |
//! | --- | --- | --- |
//! | unconfirmed publishes | 65,536, or 32 MiB ([`Options::buffer_bytes`]) | `publish` waits |
//! | unanswered requests | 4,096 | calls wait |
//! | a consumer's unacknowledged deliveries | 1,000 ([`Channel::set_prefetch`]) | the broker waits |
//! | unread deliveries that no prefetch bounds | 32 MiB ([`Options::buffer_bytes`]) | the connection is not read |
//! | channels | 2,047 | [`Error::Limit`] |
//! | declarations kept for reconnecting | 1,000,000 | [`Error::Limit`] |
//! | a body | the broker's, 128 MiB at most | [`Error::Limit`] |
//! | a message's properties | 128 KiB, as AMQP encodes them | [`Error::Refused`] |
//! | a delay | 100 years | [`Error::Refused`] |
//! | a browsed page | 1,000 messages | [`Error::Refused`] |
//! | a name, key or short property | 255 bytes | [`Error::Invalid`] |
//!
//! A broker that is short of disk stops reading a connection at its next publish, and so misses the
//! acks behind it. A busy program should publish and consume on separate connections.

mod arguments;
mod browse;
mod channel;
mod confirm;
mod connection;
mod consumer;
mod declare;
mod delivery;
mod error;
mod message;
mod options;
mod redrive;
mod shared;
#[cfg(feature = "tls")]
#[doc(hidden)]
pub mod tls;
mod transaction;
mod uuids;

pub use arguments::{Overflow, Retry};
pub use browse::{Browse, Browsed, Page, Pages};
pub use bytes::Bytes;
pub use channel::Channel;
pub use confirm::Confirm;
pub use connection::{Connection, Status};
pub use consumer::{Consumer, DIRECT_REPLY_TO, Subscription};
pub use declare::{Binding, DeleteIf, Exchange, Queue, QueueInfo};
pub use delivery::Delivery;
pub use error::{Error, Result};
pub use message::Message;
/// The way in which a value breaks the protocol's rules.
pub use mq_proto::native::Error as InvalidValue;
pub use mq_proto::native::{MAX_MESSAGE_BYTES, code};
pub use mq_proto::values::{Array, Decimal, Field, Mechanism, Properties, Table, Value, Void};
pub use options::{Options, split_hosts};
pub use redrive::{Redrive, Redriven};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
