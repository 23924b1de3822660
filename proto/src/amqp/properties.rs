//! The optional properties of a message.

use bytes::BufMut;

use super::Error;
use super::reader::{Reader, rust_type};
use super::writer::Writer;

macro_rules! properties {
    ($($(#[$doc:meta])* $bit:literal $name:ident: $kind:ident,)*) => {
        /// The properties of the `basic` class, borrowed from a content header.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(#[$doc])* pub $name: Option<rust_type!($kind, 'a)>,)*
        }

        impl<'a> Properties<'a> {
            /// Reads the flags and the property list. The inside of `headers` is not checked.
            #[inline(always)]
            pub fn decode(input: &'a [u8]) -> Result<Self, Error> {
                let mut reader = Reader::new(input, "property list");
                let flags = reader.short()?;
                // Most messages have a delivery mode and nothing else.
                if let [0x10, 0, mode] = *input {
                    return Ok(Self { delivery_mode: Some(mode), ..Self::default() });
                }
                // Consumers get these bytes as they are, and would misread them after such a flag.
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(Error::UnknownProperties(flags));
                }
                let properties = Self {
                    $($name: if flags & (1 << $bit) == 0 { None } else { Some(reader.$kind()?) },)*
                };
                reader.finish()?;
                Ok(properties)
            }

            /// Appends the flags and the property list. Short strings are cut to 255 bytes.
            #[inline]
            pub fn encode(&self, out: &mut impl BufMut) {
                let mut writer = Writer::new(out);
                writer.short($((u16::from(self.$name.is_some()) << $bit))|*);
                $(if let Some(value) = self.$name {
                    writer.$kind(value);
                })*
            }
        }
    };
}

properties! {
    /// The body's MIME type.
    15 content_type: shortstr,
    /// The body's MIME encoding.
    14 content_encoding: shortstr,
    /// Fields of the application's or the broker's choosing.
    13 headers: table,
    /// 1 for transient, 2 for persistent.
    12 delivery_mode: octet,
    /// Higher goes first, in a queue that has priorities.
    11 priority: octet,
    /// Ties a reply to its request.
    10 correlation_id: shortstr,
    /// Where to send a reply.
    9 reply_to: shortstr,
    /// The time to live in milliseconds, written in decimal.
    8 expiration: shortstr,
    /// The application's name for this message.
    7 message_id: shortstr,
    /// Seconds since the Unix epoch.
    6 timestamp: longlong,
    /// The application's name for this type of message; `type` in the specification.
    5 kind: shortstr,
    /// The user who published the message.
    4 user_id: shortstr,
    /// The application that published the message.
    3 app_id: shortstr,
    /// Reserved by the specification, but passed on like the others.
    2 cluster_id: shortstr,
}
