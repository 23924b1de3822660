//! Publishes and gets single messages, for trying things out.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::post;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mq_proto::amqp::{self, RawTable, ReplyCode};
use mq_proto::native::check_name;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Routes;
use super::caller::Caller;
use super::extract::{Body, Names};
use super::failure::{Failure, Result};
use crate::core::{
    Answer, Command, Delivery, EventKind, Feedback, Message, Pull, Settlement, Tags,
};
use crate::definitions::table;

/// The most that a publish may carry, and after which a get takes no further message.
const MAX_BYTES: usize = 32 << 20;

/// Properties must fit the frame in which an AMQP consumer gets them.
const MAX_PROPERTY_BYTES: usize = 127 << 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(
            "/exchanges/{vhost}/{exchange}/publish",
            post(publish).layer(DefaultBodyLimit::max(MAX_BYTES)),
        )
        .route("/queues/{vhost}/{queue}/get", post(get))
}

/// Declares the JSON form of a message's properties, and its conversions.
macro_rules! properties {
    (texts: $($text:ident $(as $name:literal)?),*; numbers: $($number:ident: $type:ty),*) => {
        #[derive(Default, Deserialize, Serialize)]
        #[serde(default)]
        struct Properties {
            $(#[serde(skip_serializing_if = "Option::is_none" $(, rename = $name)?)] $text: Option<String>,)*
            $(#[serde(skip_serializing_if = "Option::is_none")] $number: Option<$type>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Value>,
        }

        impl Properties {
            fn encode(self) -> Result<Vec<u8>> {
                $(check_name(stringify!($text), self.$text.as_deref().unwrap_or_default()).map_err(Failure::bad_request)?;)*
                let headers = self.headers.map(table::from_json).transpose().map_err(|problem| Failure::bad_request(format_args!("headers: {problem}")))?;
                let (headers, mut encoded) = (headers.map(|headers| headers.to_bytes()), Vec::new());
                let headers = headers.as_deref().map(RawTable::new);
                amqp::Properties { $($text: self.$text.as_deref().map(str::as_bytes),)* $($number: self.$number,)* headers }.encode(&mut encoded);
                Ok(encoded)
            }

            fn decode(encoded: &[u8]) -> Self {
                let properties = amqp::Properties::decode(encoded).unwrap_or_default();
                let headers = properties.headers.and_then(|headers| headers.decode().ok()).map(|headers| table::to_json(&headers));
                Self { $($text: properties.$text.map(|text| String::from_utf8_lossy(text).into_owned()),)* $($number: properties.$number,)* headers }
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
enum Encoding {
    /// Text where the bytes are UTF-8.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

#[derive(Deserialize)]
struct Publish {
    routing_key: String,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
    #[serde(default)]
    properties: Properties,
}

async fn publish(caller: Caller, Names(names): Names, body: Body) -> Result<Json<Value>> {
    let Publish {
        routing_key,
        payload,
        payload_encoding,
        properties,
    } = body.parse(&[], &[])?;
    check_name("the routing key", &routing_key).map_err(Failure::bad_request)?;
    let body = match payload_encoding {
        Encoding::String => payload.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD.decode(payload).map_err(|error| {
            Failure::bad_request(format_args!("the payload is not base64: {error}"))
        })?,
    };
    let (persistent, properties) = (properties.delivery_mode == Some(2), properties.encode()?);
    if properties.len() > MAX_PROPERTY_BYTES {
        return Err(Failure::bad_request(format_args!(
            "the properties are over {MAX_PROPERTY_BYTES} bytes"
        )));
    }
    let (exchange, routing_key) = (names[1].as_bytes(), routing_key.as_bytes());
    let message = Message {
        exchange,
        routing_key,
        properties: &properties,
        body: &body,
        persistent,
        ..Message::default()
    };

    let mut call = caller.call(&names[0]).await?;
    call.send(Command::Publish(
        message,
        Feedback {
            return_unroutable: false,
            confirm: true,
        },
    ))
    .await?;
    let EventKind::Confirmed(_, mut confirmed) = call.ask(Command::Confirm).await? else {
        return Err(Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the publish was not confirmed",
        ));
    };
    match confirmed.not_stored.pop() {
        Some((_, refusal)) if refusal.code != ReplyCode::NoRoute => Err(refusal.into()),
        unroutable => Ok(Json(json!({ "routed": unroutable.is_none() }))),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    #[serde(alias = "ack_requeue_true")]
    RejectRequeueTrue,
    AckRequeueFalse,
    RejectRequeueFalse,
}

#[derive(Deserialize)]
struct Get {
    #[serde(deserialize_with = "serde_aux::field_attributes::deserialize_number_from_string")]
    count: u16,
    ackmode: AckMode,
    #[serde(default)]
    encoding: Encoding,
    #[serde(
        default,
        deserialize_with = "serde_aux::field_attributes::deserialize_option_number_from_string"
    )]
    truncate: Option<usize>,
}

async fn get(caller: Caller, Names(names): Names, body: Body) -> Result<Json<Vec<Value>>> {
    let get: Get = body.parse(&[], &[])?;
    let (mut call, mut messages, mut bytes) = (caller.call(&names[0]).await?, Vec::new(), 0);
    while messages.len() < get.count.into()
        && bytes < MAX_BYTES
        && let pull = (Pull {
            queue: &names[1],
            count: 1,
            wait_ms: 0,
            auto_ack: false,
        })
        && let EventKind::Answered(_, Answer::Pulled { deliveries, left }) =
            call.ask(Command::Pull(pull)).await?
        && let Some(delivery) = deliveries.first()
    {
        bytes += delivery.envelope.len();
        messages.push(describe(delivery, left, &get));
    }
    let settlement = match get.ackmode {
        AckMode::RejectRequeueTrue => Settlement::Requeue,
        AckMode::AckRequeueFalse => Settlement::Ack,
        AckMode::RejectRequeueFalse => Settlement::Reject,
    };
    call.ask(Command::Settle(Tags::All, settlement)).await?;
    call.ask(Command::CloseChannel).await?;
    Ok(Json(messages))
}

fn describe(delivery: &Delivery, left: u64, get: &Get) -> Value {
    let message = delivery.message();
    let shown = &message.body[..message.body.len().min(get.truncate.unwrap_or(usize::MAX))];
    let (payload, encoding) = match str::from_utf8(shown) {
        Ok(text) if get.encoding == Encoding::String => (text.to_owned(), Encoding::String),
        _ => (BASE64_STANDARD.encode(shown), Encoding::Base64),
    };
    json!({
        "payload": payload,
        "payload_encoding": encoding,
        "payload_bytes": message.body.len(),
        "redelivered": delivery.redelivered,
        "exchange": String::from_utf8_lossy(message.exchange),
        "routing_key": String::from_utf8_lossy(message.routing_key),
        "message_count": left,
        "properties": Properties::decode(message.properties),
    })
}
