//! A message as JSON: its properties, and its body as text or base64.

use std::iter::{from_fn, once};

use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, Bytes};
use mq_proto::amqp::{self, RawTable};
use mq_proto::native::check_name;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body_writer::{BodyWriter, Piece};
use super::{ApiError, Reservation, Result};
use crate::core::Delivery;
use crate::definitions::table;

/// The most bytes of a payload in one piece of a response. Base64 needs a multiple of three.
const PIECE_BYTES: usize = 48 << 10;

/// Declares the JSON form of a message's properties, and its conversions.
macro_rules! properties {
    (texts: $($text:ident $(as $name:literal)?),*; numbers: $($number:ident: $type:ty),*) => {
        #[derive(Default, Deserialize, Serialize)]
        #[serde(default)]
        pub(super) struct Properties {
            $(#[serde(skip_serializing_if = "Option::is_none" $(, rename = $name)?)] $text: Option<String>,)*
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $number: Option<$type>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Value>,
        }

        impl Properties {
            pub(super) fn encode(self) -> Result<Vec<u8>> {
                $(check_name(stringify!($text), self.$text.as_deref().unwrap_or_default()).map_err(ApiError::bad_request)?;)*
                let headers = self.headers.map(table::from_json).transpose().map_err(|problem| ApiError::bad_request(format_args!("headers: {problem}")))?;
                let headers = headers.map(|headers| headers.to_bytes());
                let mut encoded = Vec::new();
                let headers = headers.as_deref().map(RawTable::new);
                amqp::Properties { $($text: self.$text.as_deref().map(str::as_bytes),)* $($number: self.$number,)* headers }.encode(&mut encoded);
                Ok(encoded)
            }

            fn decode(encoded: &[u8]) -> Self {
                let properties = amqp::Properties::decode(encoded).unwrap_or_default();
                let headers = properties.headers.and_then(|headers| headers.decode().ok()).map(|headers| table::to_json(&headers));
                Self { $($text: properties.$text.map(table::text),)* $($number: properties.$number,)* headers }
            }
        }
    };
}

properties! {
    texts: content_type, content_encoding, correlation_id, reply_to, expiration, message_id, kind as "type", user_id, app_id, cluster_id;
    numbers: delivery_mode: u8, priority: u8, timestamp: u64
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    /// Text where the bytes are UTF-8.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

/// The first `truncate` bytes of a body, and how they are shown.
fn shown(body: &[u8], encoding: Encoding, truncate: Option<usize>) -> (&[u8], Encoding) {
    let shown = &body[..body.len().min(truncate.unwrap_or(usize::MAX))];
    match str::from_utf8(shown) {
        _ if encoding == Encoding::Base64 => (shown, encoding),
        Ok(_) => (shown, Encoding::String),
        // A cut through a character does not make a text binary.
        Err(error) if error.error_len().is_none() && shown.len() < body.len() => {
            (&shown[..error.valid_up_to()], Encoding::String)
        }
        Err(_) => (shown, Encoding::Base64),
    }
}

/// All of a message but its payload.
fn metadata(delivery: &Delivery, encoding: Encoding) -> Value {
    let message = delivery.message();
    json!({
        "payload_encoding": encoding,
        "payload_bytes": message.body.len(),
        "redelivered": delivery.redelivered,
        "exchange": String::from_utf8_lossy(message.exchange),
        "routing_key": table::text(message.routing_key),
        "properties": Properties::decode(message.properties),
    })
}

/// A JSON array of messages, each with further fields, in pieces that are built as they are sent.
/// The whole array could be many times the size of the messages. At most `truncate` bytes of each
/// body are shown.
pub(super) fn stream_list<const N: usize>(
    messages: Vec<(Delivery, [(&'static str, Value); N])>,
    encoding: Encoding,
    truncate: Option<usize>,
) -> impl Iterator<Item = String> + Send {
    let items = messages.into_iter().enumerate();
    let items = items.flat_map(move |(index, (delivery, fields))| {
        let (shown, encoding) = shown(delivery.message().body, encoding, truncate);
        let mut payload = delivery.envelope.slice_ref(shown);
        let separator = if index == 0 { "" } else { "," };
        let mut metadata = metadata(&delivery, encoding);
        for (name, value) in fields {
            metadata[name] = value;
        }
        let metadata = metadata.to_string();
        once(format!(r#"{separator}{{"payload":""#))
            .chain(from_fn(move || next_piece(&mut payload, encoding)))
            .chain(once(format!(r#"",{}"#, &metadata[1..])))
    });
    once("[".to_owned())
        .chain(items)
        .chain(once("]".to_owned()))
}

/// Takes the start of a payload, and returns it as it stands within a JSON string.
fn next_piece(payload: &mut Bytes, encoding: Encoding) -> Option<String> {
    let piece = &payload[..payload.len().min(PIECE_BYTES)];
    let (taken, text) = match encoding {
        Encoding::Base64 => (piece.len(), BASE64_STANDARD.encode(piece)),
        Encoding::String => {
            let text = piece.utf8_chunks().next()?.valid();
            let quoted = Value::from(text).to_string();
            (text.len(), quoted[1..quoted.len() - 1].to_owned())
        }
    };
    payload.advance(taken);
    (taken > 0).then_some(text)
}

/// An answer whose JSON comes in pieces. The `reservation` lasts until they are sent or given up.
pub(super) fn streamed(
    pieces: impl Iterator<Item = String> + Send + 'static,
    reservation: Reservation,
) -> Response {
    let (mut writer, body) = BodyWriter::new();
    tokio::spawn(async move {
        let _reservation = reservation;
        let pieces = pieces.map(|piece| Piece::Chunk(piece.into()));
        for piece in pieces.chain([Piece::End]) {
            if let Err(error) = writer.send(piece).await {
                return tracing::warn!(%error, "giving up an answer with messages");
            }
        }
    });
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
