//! The handshake, from the protocol header to an open channel.

use mq_proto::amqp::{FRAME_MIN_SIZE, Method, MethodId, PROTOCOL_HEADER, RawTable, Table};

use super::wire::{FRAME_MAX, Wire};
use super::{CHANNEL, Result};

/// Who logs in, and where.
pub struct Login<'a> {
    /// The user and the password. Without them, the mechanism is `EXTERNAL`.
    pub credentials: Option<(&'a str, &'a str)>,
    /// The virtual host.
    pub vhost: &'a str,
    /// What operators see the connection as.
    pub name: &'a str,
    /// 0 turns heartbeats off. The caller must send them.
    pub heartbeat_seconds: u16,
}

/// What the broker has said of the connection.
pub struct Terms {
    /// The largest frame that may be sent.
    pub frame_max: u32,
    /// A follower passes the connection on to the leader.
    pub is_relayed: bool,
}

impl Wire {
    /// Logs in, and opens [`CHANNEL`].
    pub async fn log_in(&mut self, login: Login<'_>) -> Result<Terms> {
        self.output().extend_from_slice(&PROTOCOL_HEADER);
        let start = self.answer(|method| match method {
            Method::ConnectionStart {
                server_properties, ..
            } => Some(server_properties.decode().unwrap_or_default()),
            _ => None,
        });
        let is_relayed = start.await?.get("relayed").is_some();

        let plain = login
            .credentials
            .map(|(user, password)| ("PLAIN", format!("\0{user}\0{password}")));
        let (mechanism, response) = plain.unwrap_or(("EXTERNAL", String::new()));
        Method::ConnectionStartOk {
            client_properties: RawTable::new(&client_properties(login.name).to_bytes()),
            mechanism: mechanism.as_bytes(),
            response: response.as_bytes(),
            locale: b"en_US",
        }
        .encode(0, self.output());
        let offer = self.answer(|method| match method {
            Method::ConnectionTune { frame_max: 0, .. } => Some(FRAME_MAX),
            Method::ConnectionTune { frame_max, .. } => Some(frame_max),
            _ => None,
        });
        let frame_max = offer.await?.clamp(FRAME_MIN_SIZE, FRAME_MAX);

        let tune = Method::ConnectionTuneOk {
            channel_max: CHANNEL,
            frame_max,
            heartbeat: login.heartbeat_seconds,
        };
        tune.encode(0, self.output());
        let virtual_host = login.vhost.as_bytes();
        self.call(
            0,
            Method::ConnectionOpen { virtual_host },
            MethodId::CONNECTION_OPEN_OK,
        )
        .await?;
        self.call(CHANNEL, Method::ChannelOpen {}, MethodId::CHANNEL_OPEN_OK)
            .await?;
        Ok(Terms {
            frame_max,
            is_relayed,
        })
    }

    /// Closes the channel, and then the connection. RabbitMQ may otherwise drop the channel's unread acks.
    pub async fn close(&mut self) -> Result<()> {
        let (reply_code, reply_text, class_id, method_id) = (200, &[][..], 0, 0);
        let channel = Method::ChannelClose {
            reply_code,
            reply_text,
            class_id,
            method_id,
        };
        self.call(CHANNEL, channel, MethodId::CHANNEL_CLOSE_OK)
            .await?;
        let connection = Method::ConnectionClose {
            reply_code,
            reply_text,
            class_id,
            method_id,
        };
        self.call(0, connection, MethodId::CONNECTION_CLOSE_OK)
            .await
    }
}

fn client_properties(name: &str) -> Table {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "consumer_cancel_notify",
        "publisher_confirms",
    ];
    let mut properties = Table::from_iter([("product", "mq"), ("connection_name", name)]);
    let capabilities = Table::from_iter(capabilities.map(|name| (name, true)));
    properties.insert("capabilities", capabilities);
    properties
}
