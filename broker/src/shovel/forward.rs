//! Turns the frames of a delivery into those of a publish.

use std::time::SystemTime;

use bytes::BytesMut;
use mq_proto::amqp::{
    ContentHeader, FRAME_MIN_SIZE, FRAME_OVERHEAD, Frame, FrameKind, Method, Properties, RawTable,
    Table, Value,
};

use crate::amqp_client::{CHANNEL, Result};
use crate::definitions::{ParameterKey, Shovel};

pub(super) struct Forwarder<'a> {
    shovel: &'a Shovel,
    /// What is added to each message's `x-shovelled` header.
    hop: Option<Table>,
}

impl<'a> Forwarder<'a> {
    pub(super) fn new(key: &ParameterKey, shovel: &'a Shovel) -> Self {
        let fields = [
            ("shovelled-by", Some("mq".to_owned())),
            ("shovel-type", Some("dynamic".to_owned())),
            ("shovel-name", Some(key.name.to_string())),
            ("shovel-vhost", Some(key.vhost.to_string())),
            ("src-uri", shovel.src_uri.0.first().map(ToString::to_string)),
            ("src-queue", shovel.src_queue.clone()),
            ("src-exchange", shovel.src_exchange.clone()),
            ("src-exchange-key", shovel.src_exchange_key.clone()),
            (
                "dest-uri",
                shovel.dest_uri.0.first().map(ToString::to_string),
            ),
            ("dest-queue", shovel.dest_queue.clone()),
            ("dest-exchange", shovel.dest_exchange.clone()),
            ("dest-exchange-key", shovel.dest_exchange_key.clone()),
        ];
        let present = fields
            .iter()
            .filter_map(|(name, text)| Some((*name, text.as_deref()?)));
        let hop = shovel.dest_add_forward_headers.then(|| present.collect());
        Self { shovel, hop }
    }

    pub(super) fn method(&self, exchange: &[u8], routing_key: &[u8], out: &mut BytesMut) {
        let shovel = self.shovel;
        let (exchange, routing_key) = match &shovel.dest_queue {
            Some(_) if shovel.dest_keep_route => (exchange, routing_key),
            Some(queue) => (&[][..], queue.as_bytes()),
            None => (
                shovel
                    .dest_exchange
                    .as_ref()
                    .map_or(exchange, String::as_bytes),
                shovel
                    .dest_exchange_key
                    .as_ref()
                    .map_or(routing_key, String::as_bytes),
            ),
        };
        // A queue that has been deleted must not swallow messages.
        let mandatory = shovel.dest_queue.is_some();
        Method::BasicPublish {
            exchange,
            routing_key,
            mandatory,
            immediate: false,
        }
        .encode(CHANNEL, out);
    }

    pub(super) fn header(&self, header: ContentHeader<'_>, out: &mut BytesMut) -> Result<()> {
        let own = Properties::decode(header.properties)?;
        let headers = self.headers(own.headers);
        let properties = Properties {
            headers: headers.as_deref().map(RawTable::new).or(own.headers),
            ..self.shovel.dest_publish_properties.over(own)
        };
        let mut encoded = Vec::with_capacity(header.properties.len());
        properties.encode(&mut encoded);
        ContentHeader {
            properties: &encoded,
            ..header
        }
        .encode(CHANNEL, out);
        Ok(())
    }

    /// `None` if they stay as they are, as malformed ones do.
    fn headers(&self, own: Option<RawTable<'_>>) -> Option<Vec<u8>> {
        if self.hop.is_none() && !self.shovel.dest_add_timestamp_header {
            return None;
        }
        let mut headers = own.unwrap_or(RawTable::EMPTY).decode().ok()?;
        if let Some(hop) = &self.hop {
            let mut hops = vec![hop.clone().into()];
            if let Some(Value::Array(earlier)) = headers.remove("x-shovelled") {
                hops.extend(earlier);
            }
            headers.insert("x-shovelled", Value::Array(hops));
        }
        if self.shovel.dest_add_timestamp_header {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            headers.insert(
                "x-shovelled-timestamp",
                Value::I64(now.as_secs().cast_signed()),
            );
        }
        Some(headers.to_bytes())
    }
}

/// The frames suit any destination, since they may be sent again to another.
pub(super) fn body(bytes: &[u8], out: &mut BytesMut) {
    for payload in bytes.chunks(FRAME_MIN_SIZE as usize - FRAME_OVERHEAD) {
        Frame {
            kind: FrameKind::Body,
            channel: CHANNEL,
            payload,
        }
        .encode(out);
    }
}
