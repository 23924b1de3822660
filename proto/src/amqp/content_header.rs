//! The frame that stands between a message's method and its body.

use bytes::BytesMut;

use super::frame::write_frame;
use super::reader::Reader;
use super::{Error, FrameKind, MethodId};

const BASIC_CLASS: u16 = MethodId::BASIC_PUBLISH.class;

/// A message's size and properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The total length of the body frames that follow.
    pub body_size: u64,
    /// The flags and property list as on the wire, for [`Properties`](super::Properties) to read.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Reads the payload of a header frame. The properties are not checked.
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(payload, "content header");
        let class = reader.short()?;
        let _weight = reader.short()?;
        let body_size = reader.longlong()?;
        if class != BASIC_CLASS {
            return Err(Error::WrongContentClass(class));
        }
        Ok(Self {
            body_size,
            properties: reader.rest(),
        })
    }

    /// Appends a whole header frame.
    #[inline]
    pub fn encode(&self, channel: u16, out: &mut BytesMut) {
        write_frame(FrameKind::Header, channel, out, |writer| {
            writer.short(BASIC_CLASS);
            writer.short(0);
            writer.longlong(self.body_size);
            writer.put(self.properties);
        });
    }
}
