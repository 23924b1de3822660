//! The frames that each side sends, as one enum a direction, told apart by type name.

use bytes::{Buf, BytesMut};
use prost::Message as _;

use super::frame::{self, Buffer, Frame};
use super::generated as types;
use super::{Error, MAX_METADATA_BYTES, PublishRef};

macro_rules! type_name {
    ($name:ident) => {
        concat!("mq.v1.", stringify!($name))
    };
}

pub(super) const PUBLISH: &str = type_name!(Publish);
pub(super) const DELIVER: &str = type_name!(Deliver);
pub(super) const PULL_OK: &str = type_name!(PullOk);

macro_rules! direction {
    ($(#[$doc:meta])* $enum:ident { with_ids: $($paired:ident)*; without: $($lone:ident)*; }) => {
        direction!(@frames $(#[$doc])* $enum $($paired)* $($lone)*);

        impl $enum {
            /// The request id and channel id, unless this is a heartbeat or a notice.
            pub fn ids(&self) -> Option<(u64, u32)> {
                match self {
                    $(Self::$paired(frame) => Some((frame.request_id, frame.channel_id)),)*
                    _ => None,
                }
            }

            /// Sets the ids of a frame that has both.
            pub fn set_ids(&mut self, request_id: u64, channel_id: u32) {
                match self {
                    $(Self::$paired(frame) => {
                        frame.request_id = request_id;
                        frame.channel_id = channel_id;
                    })*
                    _ => {}
                }
            }
        }
    };
    (@frames $(#[$doc:meta])* $enum:ident $($name:ident)*) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub enum $enum {
            $(#[doc = concat!("A `", type_name!($name), "` frame.")] $name(types::$name),)*
        }

        $(impl From<types::$name> for $enum {
            fn from(frame: types::$name) -> Self {
                Self::$name(frame)
            }
        })*

        impl $enum {
            /// The full protobuf name, as it stands in the frame.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => type_name!($name),)*
                }
            }

            /// The size of the protobuf bytes.
            pub fn payload_len(&self) -> usize {
                match self {
                    $(Self::$name(frame) => frame.encoded_len(),)*
                }
            }

            /// Appends this as one frame.
            pub fn encode(&self, out: &mut impl Buffer) {
                let start = frame::begin(out, self.type_name());
                // Unlike `encode`, this does not first walk the message to learn its size.
                match self {
                    $(Self::$name(frame) => frame.encode_raw(out),)*
                }
                frame::finish(out, start, &[]);
            }

            pub(super) fn from_parts(type_name: &[u8], payload: impl Buf) -> Result<Self, Error> {
                $(if type_name == type_name!($name).as_bytes() {
                    return types::$name::decode(payload).map(Self::$name).map_err(Error::protobuf);
                })*
                Err(Error::UnknownType(type_name.escape_ascii().to_string()))
            }
        }
    };
}

direction! {
    /// A frame from a client to the broker.
    Request {
        with_ids: Publish Ack Nack Pull CancelPull Consume Cancel SetPrefetch
            Commit Rollback EnableTransactions Browse Redrive
            DeclareExchange DeleteExchange DeclareQueue DeleteQueue Purge Bind Unbind
            OpenChannel CloseChannel DeclareVhost DeleteVhost Login UpdateSecret CloseConnection;
        without: Heartbeat;
    }
}

direction! {
    /// A frame from the broker to a client: an answer or a notice.
    Response {
        with_ids: PublishOk Done PullOk Failure ConsumeOk DeclareQueueOk Removed LoginOk
            BrowseOk RedriveOk;
        without: Deliver Heartbeat Blocked Unblocked
            ConsumerCancelled ChannelClosed ConnectionClosing;
    }
}

impl Request {
    /// Decodes a frame, and copies what it holds. [`PublishRef`] reads a `Publish` without that.
    pub fn parse(frame: Frame<'_>) -> Result<Self, Error> {
        if frame.payload.len() > MAX_METADATA_BYTES && PublishRef::parse(frame)?.is_none() {
            return Err(Error::TooMuchMetadata);
        }
        Self::from_parts(frame.type_name, frame.payload)
    }

    /// Takes the first frame off `input`, or gives `None` until all of it is there.
    ///
    /// After an error the stream cannot be read further.
    pub fn decode(input: &mut BytesMut, max_frame_bytes: usize) -> Result<Option<Self>, Error> {
        let Some(frame) = Frame::parse(input, max_frame_bytes)? else {
            return Ok(None);
        };
        let request = Self::parse(frame)?;
        let len = frame.wire_len();
        input.advance(len);
        Ok(Some(request))
    }
}

impl Response {
    /// The counterpart of [`Request::decode`], for clients. `bytes` fields share `input`'s memory.
    pub fn decode(input: &mut BytesMut, max_frame_bytes: usize) -> Result<Option<Self>, Error> {
        let Some((type_name, payload)) = frame::take(input, max_frame_bytes)? else {
            return Ok(None);
        };
        Self::from_parts(&type_name, payload).map(Some)
    }
}
