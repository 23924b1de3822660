//! Puts deliveries together from their frames. A body that fits one frame is not copied.

use mq_broker::amqp_client::{Wire, check_open};
use mq_client::Table;
use mq_proto::amqp::{ContentHeader, FrameKind, Method, Properties, RawTable};
use mq_proto::values::from_wire;

use crate::error::{Error, Result};
use crate::transport::{Incoming, includes};

#[derive(Default)]
pub(super) struct Assembler {
    pub(super) expected_headers: Table,
    /// The last encoded table that had the expected headers. An identical table need not be
    /// decoded.
    good_headers: Vec<u8>,
    /// The tag of the delivery under way.
    tag: Option<u64>,
    subscription: usize,
    redelivered: bool,
    has_headers: bool,
    id: Vec<u8>,
    reply_to: Vec<u8>,
    size: usize,
    body: Vec<u8>,
}

impl Assembler {
    #[inline]
    pub(super) fn next<T>(
        &mut self,
        wire: &mut Wire,
        inspect: impl FnOnce(Incoming<'_>) -> T,
    ) -> Result<Option<(u64, T)>> {
        while let Some(frame) = wire.next_frame()? {
            let body = match frame.kind {
                FrameKind::Heartbeat => continue,
                FrameKind::Method => {
                    self.read_method(frame.payload)?;
                    continue;
                }
                FrameKind::Header => {
                    self.read_header(frame.payload)?;
                    &[]
                }
                FrameKind::Body if frame.payload.len() == self.size => frame.payload,
                FrameKind::Body => {
                    self.body.extend_from_slice(frame.payload);
                    &self.body[..]
                }
            };
            if body.len() < self.size {
                continue;
            }
            let stray = || Error::Unexpected("sent content outside a delivery".into());
            let tag = self.tag.take().ok_or_else(stray)?;
            let seen = inspect(Incoming {
                subscription: self.subscription,
                redelivered: self.redelivered,
                has_headers: self.has_headers,
                id: &self.id,
                reply_to: &self.reply_to,
                body,
            });
            return Ok(Some((tag, seen)));
        }
        Ok(None)
    }

    #[inline]
    fn read_method(&mut self, payload: &[u8]) -> Result<()> {
        match Method::decode(payload)? {
            Method::BasicDeliver {
                consumer_tag,
                delivery_tag,
                redelivered,
                ..
            } => {
                let append = |n: usize, c: &u8| n.wrapping_mul(10).wrapping_add((c & 15).into());
                self.subscription = consumer_tag.iter().fold(0, append);
                (self.tag, self.redelivered) = (Some(delivery_tag), redelivered);
                Ok(())
            }
            other => Ok(check_open(&other)?),
        }
    }

    #[inline]
    fn read_header(&mut self, payload: &[u8]) -> Result<()> {
        let header = ContentHeader::decode(payload)?;
        let properties = Properties::decode(header.properties)?;
        self.size = header.body_size as usize;
        self.body.clear();
        for (kept, found) in [
            (&mut self.id, properties.message_id),
            (&mut self.reply_to, properties.reply_to),
        ] {
            kept.clear();
            if let Some(found) = found {
                kept.extend_from_slice(found);
            }
        }
        self.has_headers = self.expected_headers.fields.is_empty()
            || properties.headers.is_some_and(|table| self.accepts(table));
        Ok(())
    }

    fn accepts(&mut self, headers: RawTable<'_>) -> bool {
        if !headers.is_empty() && headers.as_bytes() == self.good_headers {
            return true;
        }
        let Ok(found) = headers.decode() else {
            return false;
        };
        let good = includes(&from_wire::table((&found).into()), &self.expected_headers);
        if good {
            headers.as_bytes().clone_into(&mut self.good_headers);
        }
        good
    }
}
