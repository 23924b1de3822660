//! A shovel's definition, with the keys of RabbitMQ's dynamic shovels.

use mq_proto::amqp::{Properties, SHORT_STR_MAX, Table};
use serde::Deserialize;
use serde_json::Value;

use super::table;
use crate::amqp_client::Uri;

/// The keys whose values are URIs.
const URI_KEYS: [&str; 2] = ["src-uri", "dest-uri"];
const MAX_RECONNECT_SECONDS: u64 = 86_400;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Shovel {
    pub src_uri: Uris,
    pub src_queue: Option<String>,
    #[serde(default, with = "table")]
    pub src_queue_args: Table,
    pub src_exchange: Option<String>,
    pub src_exchange_key: Option<String>,
    #[serde(default, with = "table")]
    pub src_consumer_args: Table,
    #[serde(default)]
    pub src_predeclared: bool,
    #[serde(default = "default_prefetch", alias = "prefetch-count")]
    pub src_prefetch_count: u16,
    #[serde(default, alias = "delete-after")]
    pub src_delete_after: DeleteAfter,

    pub dest_uri: Uris,
    pub dest_queue: Option<String>,
    #[serde(default, with = "table")]
    pub dest_queue_args: Table,
    pub dest_exchange: Option<String>,
    pub dest_exchange_key: Option<String>,
    #[serde(default)]
    pub dest_predeclared: bool,
    #[serde(default, alias = "add-forward-headers")]
    pub dest_add_forward_headers: bool,
    #[serde(default)]
    pub dest_add_timestamp_header: bool,
    #[serde(default, alias = "publish-properties")]
    pub dest_publish_properties: PublishProperties,
    /// `dest-queue`, which is on this broker, stores each message with the exchange and key that it had.
    #[serde(default)]
    pub dest_keep_route: bool,

    /// In seconds. With 0, the first failure ends the shovel.
    #[serde(default = "default_reconnect_delay")]
    pub reconnect_delay: u64,
    #[serde(default, rename = "src-protocol")]
    _src_protocol: Option<Protocol>,
    #[serde(default, rename = "dest-protocol")]
    _dest_protocol: Option<Protocol>,
    /// Each mode works as `on-confirm`, which loses nothing.
    #[serde(default, rename = "ack-mode")]
    _ack_mode: Option<AckMode>,
}

fn default_prefetch() -> u16 {
    1000
}

fn default_reconnect_delay() -> u64 {
    1
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Amqp091,
    Local,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(
    rename_all = "kebab-case",
    expecting = "never, queue-length or a number"
)]
pub(crate) enum DeleteAfter {
    #[default]
    Never,
    QueueLength,
    #[serde(untagged)]
    Count(u64),
}

/// One or more, which are tried in turn.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Uris(pub Vec<Uri>);

impl TryFrom<Value> for Uris {
    type Error = String;

    fn try_from(mut value: Value) -> Result<Self, String> {
        let parse = |uri: &mut Value| uri.as_str().ok_or("expected a URI")?.parse();
        match one_or_many(&mut value) {
            [] => Err("expected a URI".to_owned()),
            all => all
                .iter_mut()
                .map(parse)
                .collect::<Result<_, _>>()
                .map(Self),
        }
    }
}

fn one_or_many(value: &mut Value) -> &mut [Value] {
    match value {
        Value::Array(all) => all,
        one => std::slice::from_mut(one),
    }
}

/// Properties that replace those of each message.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PublishProperties {
    content_type: Option<String>,
    content_encoding: Option<String>,
    delivery_mode: Option<u8>,
    priority: Option<u8>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    expiration: Option<String>,
    message_id: Option<String>,
    timestamp: Option<u64>,
    #[serde(rename = "type")]
    kind: Option<String>,
    user_id: Option<String>,
    app_id: Option<String>,
    cluster_id: Option<String>,
}

impl PublishProperties {
    pub(crate) fn over<'a>(&'a self, own: Properties<'a>) -> Properties<'a> {
        let text = |new: &'a Option<String>, own| new.as_ref().map(String::as_bytes).or(own);
        Properties {
            content_type: text(&self.content_type, own.content_type),
            content_encoding: text(&self.content_encoding, own.content_encoding),
            headers: own.headers,
            delivery_mode: self.delivery_mode.or(own.delivery_mode),
            priority: self.priority.or(own.priority),
            correlation_id: text(&self.correlation_id, own.correlation_id),
            reply_to: text(&self.reply_to, own.reply_to),
            expiration: text(&self.expiration, own.expiration),
            message_id: text(&self.message_id, own.message_id),
            timestamp: self.timestamp.or(own.timestamp),
            kind: text(&self.kind, own.kind),
            user_id: text(&self.user_id, own.user_id),
            app_id: text(&self.app_id, own.app_id),
            cluster_id: text(&self.cluster_id, own.cluster_id),
        }
    }
}

impl Shovel {
    /// No error quotes a URI.
    pub(crate) fn parse(value: &Value) -> Result<Self, String> {
        if !value.is_object() {
            return Err("expected an object".to_owned());
        }
        let shovel: Self =
            serde_path_to_error::deserialize(value).map_err(|error| error.to_string())?;
        shovel
            .problem()
            .map_or(Ok(shovel), |problem| Err(problem.to_owned()))
    }

    fn problem(&self) -> Option<&'static str> {
        let names = [
            &self.src_queue,
            &self.src_exchange,
            &self.src_exchange_key,
            &self.dest_queue,
            &self.dest_exchange,
            &self.dest_exchange_key,
        ];
        let is_local = self.dest_uri.0.iter().all(Uri::is_local);
        Some(if self.src_queue.is_some() == self.src_exchange.is_some() {
            "give either src-queue or src-exchange"
        } else if self.dest_queue.is_some() && self.dest_exchange.is_some() {
            "give dest-queue or dest-exchange, not both"
        } else if names
            .into_iter()
            .flatten()
            .any(|name| name.len() > SHORT_STR_MAX)
        {
            "a name or a key is over 255 bytes"
        } else if [&self.src_queue, &self.dest_queue].contains(&&Some(String::new())) {
            "a queue's name is empty"
        } else if self.dest_keep_route && !(is_local && self.dest_queue.is_some()) {
            "dest-keep-route needs dest-queue, and a dest-uri without a host"
        } else if self.reconnect_delay > MAX_RECONNECT_SECONDS {
            "reconnect-delay is over a day"
        } else {
            return None;
        })
    }

    /// A definition as it is listed.
    pub(crate) fn without_secrets(mut value: Value) -> Value {
        for key in URI_KEYS {
            for uri in value.get_mut(key).map_or(&mut [][..], one_or_many) {
                let parsed = uri.as_str().and_then(|uri| uri.parse::<Uri>().ok());
                *uri = parsed.map(|uri| uri.to_string()).into();
            }
        }
        value
    }
}
