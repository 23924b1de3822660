//! The AMQP 0-9-1 wire format in RabbitMQ's dialect, for servers and clients alike.
//!
//! Decoded frames, methods and properties borrow from the input; only [`Table`] and [`Value`]
//! allocate. Nothing here knows of sockets, or of the order in which frames may arrive.
//!
//! ```
//! use bytes::BytesMut;
//! use mq_proto::amqp::{FRAME_MIN_SIZE, Frame, Method};
//!
//! let ack = Method::BasicAck { delivery_tag: 7, multiple: true };
//! let mut wire = BytesMut::new();
//! ack.encode(1, &mut wire);
//!
//! let frame = Frame::parse(&wire, FRAME_MIN_SIZE)?.expect("the frame is whole");
//! assert_eq!(frame.wire_len(), wire.len());
//! assert_eq!(Method::decode(frame.payload)?, ack);
//! # Ok::<(), mq_proto::amqp::Error>(())
//! ```
//!
//! # Over-long strings
//!
//! A short string holds 255 bytes. Encoders cut a longer one to that length, so the frame stays well
//! formed. Check names against [`SHORT_STR_MAX`] before encoding them, and pass prose through
//! [`short_text`], which never splits a character.

mod content_header;
mod error;
mod frame;
mod method;
mod method_macro;
mod properties;
mod raw_table;
mod reader;
mod reply_code;
mod table;
mod value;
mod writer;

pub use content_header::ContentHeader;
pub use error::Error;
pub use frame::{FRAME_END, FRAME_MIN_SIZE, FRAME_OVERHEAD, Frame, FrameKind, PROTOCOL_HEADER};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use raw_table::{MAX_NESTING, RawTable};
pub use reply_code::ReplyCode;
pub use table::Table;
pub use value::Value;
pub use writer::{SHORT_STR_MAX, short_text};
