//! The native protocol: the types of `mq.proto`, and the frames that carry them.
//!
//! ```
//! use bytes::BytesMut;
//! use mq_proto::native::{MAX_FRAME_BYTES, Purge, Request};
//!
//! let request = Request::from(Purge { request_id: 7, channel_id: 1, queue: "jobs".into() });
//! let mut wire = Vec::new();
//! request.encode(&mut wire);
//!
//! let mut received = BytesMut::from(&wire[..]);
//! assert_eq!(Request::decode(&mut received, MAX_FRAME_BYTES)?, Some(request));
//! # Ok::<(), mq_proto::native::Error>(())
//! ```

mod amqp_table;
mod batch;
mod check;
mod deliveries;
mod error;
mod fields;
mod frame;
mod message;
mod operation;
mod plain;
mod properties;
mod received;

// Fields such as `request_id` are explained once, at the top of the `.proto` file.
#[allow(missing_docs)]
mod generated {
    //! The types that prost makes from `mq.proto`.

    include!(concat!(env!("OUT_DIR"), "/mq.v1.rs"));

    impl std::fmt::Debug for UpdateSecret {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("UpdateSecret").finish_non_exhaustive()
        }
    }

    impl std::fmt::Debug for Login {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Login")
                .field("user", &self.user)
                .field("client_name", &self.client_name)
                .finish_non_exhaustive()
        }
    }
}

pub use crate::amqp::MAX_NESTING;
pub use batch::{PublishBatch, PublishRef};
pub use check::check_name;
pub use deliveries::{DeliveryFrame, StoredDelivery};
pub use error::Error;
pub use frame::{Buffer, Frame, Gap};
pub use generated::field::Value;
pub use generated::*;
pub use message::MessageRef;
pub use operation::{Request, Response};
pub use properties::to_amqp;
pub use received::{Batch, DeliverySpans, Received, Span};

/// The version that [`Login`] names.
pub const PROTOCOL_VERSION: u32 = 1;
/// The TCP port that a broker listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 5680;
/// The TCP port for the protocol within TLS.
pub const DEFAULT_TLS_PORT: u16 = 5681;
/// The largest frame before the login is answered.
pub const MAX_LOGIN_FRAME_BYTES: usize = 4096;
/// The largest message body.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// The most that a request may hold besides message bodies. Two bytes on the wire can decode to a
/// struct of over a hundred, so the frame limit alone would not bound the decoder's memory.
pub const MAX_METADATA_BYTES: usize = 1 << 20;
/// The most that a message's properties may take as AMQP encodes them: what a header frame of 128 KiB
/// has room for.
pub const MAX_PROPERTY_BYTES: usize = (128 << 10) - 20;
/// The most messages in one [`Publish`], which bounds the size of its answer.
pub const MAX_BATCH_MESSAGES: usize = 65_535;
/// The most messages that a [`Browse`] may ask for.
pub const MAX_PAGE_MESSAGES: u16 = 1000;
/// The largest frame. A batch of deliveries may hold 1 MiB and then the largest message, and headers
/// can take five times the room in protobuf that they do in AMQP.
pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_BYTES + (8 << 20);
/// The longest name, key, tag or short property.
pub const MAX_NAME_BYTES: usize = 255;
/// How many channels a connection may have open.
pub const MAX_CHANNELS: usize = 2047;

pub mod code {
    //! The reply codes of failures and notices, which are AMQP's.

    /// The message is over the size limit.
    pub const TOO_LARGE: u32 = 311;
    /// No queue matched the message.
    pub const NO_ROUTE: u32 = 312;
    /// The broker is stopping, or an operator ended the connection or channel.
    pub const FORCED: u32 = 320;
    /// A wrong login, a missing permission, or a clash with an exclusive consumer.
    pub const ACCESS_REFUSED: u32 = 403;
    /// No such queue or exchange.
    pub const NOT_FOUND: u32 = 404;
    /// The queue is exclusive to another connection.
    pub const LOCKED: u32 = 405;
    /// A value is out of range, or at odds with what exists.
    pub const PRECONDITION_FAILED: u32 = 406;
    /// A frame's length, type name or checksum is wrong.
    pub const FRAME_ERROR: u32 = 501;
    /// A frame's protobuf bytes do not parse.
    pub const SYNTAX_ERROR: u32 = 502;
    /// The request makes no sense at this point, or names an unknown exchange type.
    pub const COMMAND_INVALID: u32 = 503;
    /// The channel is not open, is open already, or has an id out of range.
    pub const CHANNEL_ERROR: u32 = 504;
    /// The broker is short of memory or disk space.
    pub const RESOURCE_ERROR: u32 = 506;
    /// No such virtual host, too many channels, or a consumer tag in use.
    pub const NOT_ALLOWED: u32 = 530;
    /// The broker does not have this protocol version or feature.
    pub const NOT_IMPLEMENTED: u32 = 540;
    /// The broker itself failed.
    pub const INTERNAL_ERROR: u32 = 541;
}
