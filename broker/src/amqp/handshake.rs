//! The opening handshake, from the protocol header to `connection.open-ok`.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use mq_proto::amqp::{
    FRAME_MIN_SIZE, Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER, RawTable, ReplyCode,
    Table, Value,
};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::decoder::Decoder;
use super::encoder::{Encoder, close_connection};
use super::methods::text;
use super::negotiated::Negotiated;
use crate::connection_task::{ConnectionTask, LINGER, PendingConnection, Socket};
use crate::core::{BrokerError, Client, Dialect};
use crate::driver::Node;

const FRAME_MAX: u32 = 128 << 10;
const HEARTBEAT_SECONDS: u16 = 60;

/// The largest frame before the limit is agreed. Tokens used as passwords run to several KiB.
const LOGIN_FRAME_MAX: u32 = 16 << 10;

/// What py-amqp sent for years, and RabbitMQ takes.
const OLD_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

enum HandshakeError {
    Io(io::Error),
    NotAmqp,
    /// With the method that `connection.close` names; `None` if the client expects the socket just
    /// to close.
    Refused(BrokerError, Option<MethodId>),
    /// The client has sent `connection.close`.
    ClosedByClient,
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Runs the handshake. Returns `None` if the client was refused, or has closed the connection.
pub(crate) async fn open(
    node: &Node,
    socket: &mut impl Socket,
    pending: &PendingConnection,
) -> io::Result<Option<ConnectionTask<Decoder, Encoder>>> {
    let mut framed = FramedSocket {
        socket,
        input: BytesMut::new(),
    };
    let mut reply = BytesMut::new();
    let negotiating = negotiate(node, &mut framed, pending);
    match pending.before_deadline(negotiating).await? {
        Ok((client, negotiated)) => {
            return Ok(Some(ConnectionTask {
                client,
                input: framed.input,
                encoder: Encoder::new(negotiated.clone()),
                decoder: Decoder::new(negotiated),
            }));
        }
        Err(HandshakeError::Io(error)) => return Err(error),
        Err(HandshakeError::NotAmqp) => reply.extend_from_slice(&PROTOCOL_HEADER),
        Err(HandshakeError::ClosedByClient) => Method::ConnectionCloseOk {}.encode(0, &mut reply),
        Err(HandshakeError::Refused(error, method)) => {
            let address = pending.peer().remote.ip();
            node.logins().log_refusal(address, &error);
            let Some(method) = method else {
                return Ok(None);
            };
            close_connection(&error, method, &mut reply);
        }
    }
    framed.socket.send(&reply).await?;
    // Any answer ends the wait, since the client then waits for the socket to close.
    let _ = timeout(LINGER, framed.fill()).await;
    Ok(None)
}

async fn negotiate(
    node: &Node,
    framed: &mut FramedSocket<'_, impl Socket>,
    pending: &PendingConnection,
) -> Result<(Client, Negotiated), HandshakeError> {
    let peer = pending.peer();
    let limits = node.limits();
    while framed.input.len() < PROTOCOL_HEADER.len() {
        framed.fill().await?;
    }
    if !matches!(
        framed.input.first_chunk(),
        Some(&PROTOCOL_HEADER | &OLD_PROTOCOL_HEADER)
    ) {
        return Err(HandshakeError::NotAmqp);
    }
    framed.input.advance(PROTOCOL_HEADER.len());

    let mut properties = server_properties();
    if peer.is_relayed {
        properties.insert("relayed", true);
    }
    let properties = properties.to_bytes();
    framed
        .send(Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: RawTable::new(&properties),
            mechanisms: if peer.certified.is_some() {
                b"PLAIN AMQPLAIN EXTERNAL"
            } else {
                b"PLAIN AMQPLAIN"
            },
            locales: b"en_US",
        })
        .await?;
    let (credentials, mechanism, properties) = framed
        .receive(MethodId::CONNECTION_START_OK, |method| {
            let Method::ConnectionStartOk {
                client_properties,
                mechanism,
                response,
                ..
            } = method
            else {
                return None;
            };
            let mechanism_name = String::from_utf8_lossy(mechanism).into_owned();
            Some(Ok((
                credentials(mechanism, response),
                mechanism_name,
                client_properties.decode().unwrap_or_default(),
            )))
        })
        .await?;
    let driver = pending
        .driver()
        .map_err(|error| HandshakeError::Refused(error, Some(MethodId::default())))?;
    let capabilities = properties.get("capabilities").and_then(Value::as_table);
    let can = |name| capabilities.and_then(|all| all.get(name)?.as_bool()) == Some(true);
    let address = peer.remote.ip();
    let login = async {
        match credentials {
            _ if mechanism == "EXTERNAL" => pending.external_user().await,
            Ok((user, password)) => driver.log_in(&user, &password, address).await,
            Err(error) => Err(node.logins().refuse_login(b"", address, error).await),
        }
    };
    let login = framed
        .socket
        .unless_hung_up(&mut framed.input, login)
        .await?;
    let user = login.map_err(|error| {
        let reason = format!(
            "Login was refused using authentication mechanism {mechanism}: {}",
            error.reason
        );
        HandshakeError::Refused(
            BrokerError::new(error.code, reason),
            can("authentication_failure_close").then(MethodId::default),
        )
    })?;

    framed
        .send(Method::ConnectionTune {
            channel_max: limits.max_channels,
            frame_max: FRAME_MAX,
            heartbeat: HEARTBEAT_SECONDS,
        })
        .await?;
    let (max_channels, frame_max, heartbeat) = framed
        .receive(MethodId::CONNECTION_TUNE_OK, |method| {
            let Method::ConnectionTuneOk {
                channel_max,
                frame_max,
                heartbeat,
            } = method
            else {
                return None;
            };
            let channels = negotiate_limit("channel_max", channel_max, 1, limits.max_channels)
                .map_err(|error| {
                    BrokerError::not_allowed(format_args!("{} (max-channels)", error.reason))
                });
            let frame_max = negotiate_limit("frame_max", frame_max, FRAME_MIN_SIZE, FRAME_MAX);
            Some(channels.and_then(|channels| Ok((channels, frame_max?, heartbeat))))
        })
        .await?;

    let heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
    let wants_cancel = can("consumer_cancel_notify");
    let wants_blocked = can("connection.blocked");
    let mut client = Client {
        dialect: Dialect::Amqp,
        user: user.name,
        grant: user.grant,
        peer: peer.clone(),
        vhost: None,
        max_channels,
        heartbeat,
        properties,
    };
    let vhost: Arc<str> = framed
        .receive(MethodId::CONNECTION_OPEN, |method| {
            let Method::ConnectionOpen { virtual_host } = method else {
                return None;
            };
            Some(text(virtual_host).and_then(|name| {
                let name = client.vhost.insert(name.into()).clone();
                driver.view(|core| core.admit(&client)).map(|()| name)
            }))
        })
        .await?;
    framed.send(Method::ConnectionOpenOk {}).await?;

    let negotiated = Negotiated {
        vhost: vhost.clone(),
        frame_max,
        max_message_size: limits.max_message_size,
        wants_cancel,
        wants_blocked,
    };
    Ok((client, negotiated))
}

fn server_properties() -> Table {
    Table::from_iter([
        ("product", Value::from("mq")),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("platform", "Rust".into()),
        ("cluster_name", "mq".into()),
        ("copyright", "Copyright (c) The mq authors".into()),
        (
            "information",
            concat!("Licensed under ", env!("CARGO_PKG_LICENSE")).into(),
        ),
        (
            "capabilities",
            Table::from_iter(CAPABILITIES.map(|name| (name, true))).into(),
        ),
    ])
}

/// The user name and the password.
fn credentials(mechanism: &[u8], response: &[u8]) -> Result<(Vec<u8>, Vec<u8>), BrokerError> {
    let found = match mechanism {
        b"PLAIN" => match response.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..] {
            [_, user, password] => Some((user.to_vec(), password.to_vec())),
            _ => None,
        },
        b"AMQPLAIN" => {
            let field = |name: &[u8]| {
                let value = RawTable::new(response).get(name).ok()??;
                Some(value.as_bytes()?.to_vec())
            };
            field(b"LOGIN").zip(field(b"PASSWORD"))
        }
        _ => return Err(BrokerError::access("unknown mechanism")),
    };
    found.ok_or_else(|| BrokerError::access("malformed response"))
}

/// A client that asks for no limit gets the broker's.
fn negotiate_limit<T: Copy + Default + Ord + std::fmt::Display>(
    name: &str,
    asked: T,
    least: T,
    most: T,
) -> Result<T, BrokerError> {
    match asked {
        _ if asked == T::default() => Ok(most),
        _ if (least..=most).contains(&asked) => Ok(asked),
        _ => Err(BrokerError::not_allowed(format_args!(
            "negotiated {name} = {asked} is outside {least} to {most}"
        ))),
    }
}

struct FramedSocket<'a, S> {
    socket: &'a mut S,
    input: BytesMut,
}

impl<S: Socket> FramedSocket<'_, S> {
    async fn fill(&mut self) -> io::Result<()> {
        self.input.reserve(1024);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    async fn send(&mut self, method: Method<'_>) -> io::Result<()> {
        let mut bytes = BytesMut::new();
        method.encode(0, &mut bytes);
        self.socket.send(&bytes).await
    }

    /// Reads the next method. `take` returns `None` if that is not the `expected` one.
    async fn receive<T>(
        &mut self,
        expected: MethodId,
        take: impl FnOnce(Method<'_>) -> Option<Result<T, BrokerError>>,
    ) -> Result<T, HandshakeError> {
        let refuse = |error| HandshakeError::Refused(BrokerError::from(error), Some(expected));
        loop {
            let Some(frame) = Frame::parse(&self.input, LOGIN_FRAME_MAX).map_err(refuse)? else {
                self.fill().await?;
                continue;
            };
            let length = frame.wire_len();
            let taken = match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, 0) => {
                    self.input.advance(length);
                    continue;
                }
                (FrameKind::Method, 0) => match Method::decode(frame.payload).map_err(refuse)? {
                    Method::ConnectionClose { .. } => return Err(HandshakeError::ClosedByClient),
                    method => take(method),
                },
                _ => None,
            };
            self.input.advance(length);
            let other =
                || BrokerError::new(ReplyCode::CommandInvalid, format!("expected '{expected}'"));
            let taken = taken.ok_or_else(other).flatten();
            return taken.map_err(|error| HandshakeError::Refused(error, Some(expected)));
        }
    }
}
