//! What an operator defines, as plain values with the field names of RabbitMQ's JSON.

mod grant;
mod parameter;
mod password;
mod shovel;
pub(crate) mod table;

use std::sync::Arc;

use mq_proto::amqp::{Table, Value};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use grant::{Grant, Principal, Right};
pub(crate) use parameter::{Component, ParameterDefinition, ParameterKey};
pub(crate) use password::Password;
pub(crate) use shovel::{DeleteAfter, Shovel, Uris};

const MAX_TAGS: usize = 100;

/// A broker's whole configuration, apart from its settings and messages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Definitions {
    pub users: Vec<UserDefinition>,
    pub vhosts: Vec<VhostDefinition>,
    pub permissions: Vec<PermissionDefinition>,
    pub policies: Vec<PolicyDefinition>,
    pub queues: Vec<QueueDefinition>,
    pub exchanges: Vec<ExchangeDefinition>,
    pub bindings: Vec<BindingDefinition>,
    pub parameters: Vec<ParameterDefinition>,
    /// The file's unsupported entries.
    pub unsupported: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct UserDefinition {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub password: Password,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Vec<String>,
    /// Set for a user who has logged in with a token, and is in no catalog.
    #[serde(skip)]
    pub grant: Option<Arc<Grant>>,
}

impl UserDefinition {
    pub(crate) fn new(
        name: &str,
        password: Password,
        tags: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self {
            name: name.into(),
            password,
            tags: tags.into_iter().map(Into::into).collect(),
            grant: None,
        }
    }

    pub(crate) fn principal(&self) -> Principal<'_> {
        Principal {
            name: &self.name,
            grant: self.grant.as_ref(),
        }
    }
}

/// A list, or one string with commas, as older releases of RabbitMQ write it.
pub(crate) fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "tags must be a list of strings, or one string")]
    enum Tags {
        List(Vec<String>),
        Joined(String),
    }
    let joined = match Tags::deserialize(deserializer)? {
        Tags::List(tags) => tags.join(","),
        Tags::Joined(joined) => joined,
    };
    let tags: Vec<_> = joined
        .split(',')
        .map(str::trim)
        .filter(|tag| !tag.is_empty())
        .map(str::to_owned)
        .take(MAX_TAGS + 1)
        .collect();
    if tags.len() > MAX_TAGS {
        return Err(D::Error::custom(format_args!(
            "there are at most {MAX_TAGS} tags"
        )));
    }
    Ok(tags)
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct VhostDefinition {
    pub name: Arc<str>,
    /// The type of a queue that is declared without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_queue_type: Option<Arc<str>>,
}

/// Three regular expressions, for the names that a user may use in a virtual host.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PermissionDefinition {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub configure: String,
    pub write: String,
    pub read: String,
}

impl PermissionDefinition {
    pub(crate) fn everything(user: Arc<str>, vhost: Arc<str>) -> Self {
        let [configure, write, read] = [".*"; 3].map(str::to_owned);
        Self {
            user,
            vhost,
            configure,
            write,
            read,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PolicyDefinition {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub pattern: String,
    #[serde(rename = "apply-to", default = "all")]
    pub apply_to: String,
    #[serde(with = "table")]
    pub definition: Table,
    #[serde(default)]
    pub priority: i64,
}

/// A negative number stands for no limit, and so does any other value.
pub(crate) fn is_lower_limit(one: &Value, other: &Value) -> bool {
    let limit = |value: &Value| value.as_f64().filter(|&n| n >= 0.0).unwrap_or(f64::MAX);
    limit(one) < limit(other)
}

fn all() -> String {
    "all".to_owned()
}

fn direct() -> String {
    "direct".to_owned()
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct QueueDefinition {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default, with = "table")]
    pub arguments: Table,
}

impl QueueDefinition {
    pub(crate) fn durable(vhost: &str, name: &str, arguments: Table) -> Self {
        Self {
            name: name.into(),
            vhost: vhost.into(),
            durable: true,
            auto_delete: false,
            arguments,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ExchangeDefinition {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type", default = "direct")]
    pub kind: String,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub internal: bool,
    #[serde(default, with = "table")]
    pub arguments: Table,
}

impl ExchangeDefinition {
    pub(crate) fn durable(vhost: &str, name: &str, kind: &str, arguments: Table) -> Self {
        Self {
            name: name.into(),
            vhost: vhost.into(),
            kind: kind.to_owned(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct BindingDefinition {
    pub source: Arc<str>,
    pub vhost: Arc<str>,
    pub destination: Arc<str>,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default, with = "table")]
    pub arguments: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DestinationType {
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

impl ExchangeDefinition {
    /// What the default exchange of a virtual host is listed as.
    pub(crate) fn default_in(vhost: Arc<str>) -> Self {
        Self {
            name: "".into(),
            vhost,
            kind: "direct".into(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        }
    }
}
