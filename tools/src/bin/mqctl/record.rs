//! A message as one line of JSON, which `--json` both prints and reads.

use bytes::Bytes;
use mq_client::{Delivery, Message, Properties};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::cli::Mechanism;
use crate::error::{Error, Result};
use crate::fields::{self, Blob};

/// Lists the properties that are plain bytes once, for the struct and both conversions.
macro_rules! record {
    ($($short:ident)*) => {
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct Record {
            pub(crate) exchange: Option<String>,
            pub(crate) routing_key: Option<Blob>,
            #[serde(default)]
            redelivered: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            mechanism: Option<Mechanism>,
            #[serde(skip_serializing_if = "Option::is_none")]
            message_id: Option<Blob>,
            #[serde(skip_serializing_if = "Option::is_none")]
            delivery_mode: Option<u8>,
            $(#[serde(skip_serializing_if = "Option::is_none")]
            $short: Option<Blob>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            priority: Option<u32>,
            #[serde(skip_serializing_if = "Option::is_none")]
            timestamp: Option<u64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Json>,
            body: Blob,
        }

        impl From<&Delivery> for Record {
            fn from(delivery: &Delivery) -> Self {
                let copy = |bytes| Blob(Bytes::copy_from_slice(bytes));
                let properties = delivery.properties();
                Self {
                    exchange: Some(String::from_utf8_lossy(delivery.exchange()).into()),
                    routing_key: Some(copy(delivery.routing_key())),
                    redelivered: delivery.redelivered(),
                    mechanism: match delivery.mechanism() {
                        mq_client::Mechanism::Push => Some(Mechanism::Push),
                        mq_client::Mechanism::Pull => Some(Mechanism::Pull),
                        mq_client::Mechanism::Both => None,
                    },
                    message_id: delivery.id().map(copy),
                    delivery_mode: delivery.delivery_mode(),
                    $($short: properties.and_then(|p| p.$short.clone()).map(Blob),)*
                    priority: properties.and_then(|p| p.priority),
                    timestamp: properties.and_then(|p| p.timestamp),
                    headers: properties.and_then(|p| p.headers.as_ref()).map(fields::table_to_json),
                    body: Blob(delivery.shared_body()),
                }
            }
        }

        impl Record {
            pub(crate) fn properties(&self) -> Result<Option<Properties>> {
                let headers = self.headers.as_ref().map(fields::table_from_json).transpose();
                let properties = Properties {
                    $($short: self.$short.as_ref().map(|blob| blob.0.clone()),)*
                    priority: self.priority,
                    timestamp: self.timestamp,
                    headers: headers.map_err(|error| Error::Json(format!("bad headers: {error}")))?,
                };
                Ok((properties != Properties::default()).then_some(properties))
            }
        }
    };
}

record!(content_type content_encoding correlation_id reply_to expiration r#type user_id app_id cluster_id);

impl Record {
    pub(crate) fn parse(line: &[u8]) -> Result<Self> {
        serde_json::from_slice(line).map_err(|error| {
            // The parser sees one line at a time, so its own line number would mislead.
            let reason = error
                .to_string()
                .replace(" at line 1 column ", " at column ");
            Error::Json(format!("not a message in the --json format: {reason}"))
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        serde_json::to_writer(out, self).map_err(|error| Error::Output(error.into()))
    }

    pub(crate) fn message<'a>(
        &'a self,
        key: &'a [u8],
        properties: Option<&'a Properties>,
    ) -> Message<'a> {
        let mechanism = self.mechanism.unwrap_or(Mechanism::Both);
        let mut message = Message::new(key, &self.body.0).mechanism(mechanism.into());
        if let Some(id) = &self.message_id {
            message = message.id(&id.0);
        }
        if let Some(mode) = self.delivery_mode {
            message = message.delivery_mode(mode);
        }
        properties.map_or(message, |properties| message.properties(properties))
    }
}
