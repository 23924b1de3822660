//! The opening handshake: the `Login` frame, and its answer.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::BytesMut;
use mq_proto::amqp::{ReplyCode, Table};
use mq_proto::native::{
    Login, LoginOk, MAX_FRAME_BYTES, MAX_LOGIN_FRAME_BYTES, PROTOCOL_VERSION, Request, Response,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::decoder::Decoder;
use super::encoder::{Encoder, closing, failure};
use super::tokens::{Origin, Tokens};
use crate::connection_task::{ConnectionTask, LINGER, PendingConnection, Socket};
use crate::core::{BrokerError, Client, Dialect};
use crate::driver::Node;

/// With a shorter interval, an ordinary pause would look like a dead peer.
const MIN_HEARTBEAT_MS: u32 = 100;

/// Runs the handshake. Returns `None` if the client was refused.
pub(crate) async fn open(
    node: &Node,
    socket: &mut impl Socket,
    pending: &PendingConnection,
) -> io::Result<Option<ConnectionTask<Decoder, Encoder>>> {
    let mut input = BytesMut::new();
    let reading = first_frame(socket, &mut input);
    let login = match pending.before_deadline(reading).await?? {
        Ok(login) => login,
        Err(error) => return reject(node, socket, pending, error, closing).await,
    };
    let request_id = login.request_id;
    let channel_id = login.channel_id;
    let admitting = socket.unless_hung_up(&mut input, admit(node, &login, pending));
    let client = match pending.before_deadline(admitting).await?? {
        Ok(client) => client,
        Err(error) => {
            let answer = |error| failure(Origin::new(request_id, channel_id), error);
            return reject(node, socket, pending, error, answer).await;
        }
    };
    let login_ok = LoginOk {
        request_id,
        channel_id,
        broker_version: env!("CARGO_PKG_VERSION").into(),
        heartbeat_ms: client.heartbeat.unwrap_or_default().as_millis() as u32,
        max_frame_bytes: MAX_FRAME_BYTES as u32,
        max_message_bytes: node.limits().max_message_size as u32,
        max_channels: client.max_channels.into(),
        relayed: client.peer.is_relayed,
    };
    send(socket, login_ok.into()).await?;
    let tokens = Tokens::default();
    Ok(Some(ConnectionTask {
        client,
        input,
        decoder: Decoder::new(tokens.clone()),
        encoder: Encoder::new(tokens),
    }))
}

/// The inner error says why the frame is not a login.
async fn first_frame(
    socket: &mut impl Socket,
    input: &mut BytesMut,
) -> io::Result<Result<Login, BrokerError>> {
    loop {
        match Request::decode(input, MAX_LOGIN_FRAME_BYTES) {
            Ok(Some(Request::Login(login))) => return Ok(Ok(login)),
            Ok(Some(_)) => {
                let reason = "the first frame must be Login";
                return Ok(Err(BrokerError::new(ReplyCode::CommandInvalid, reason)));
            }
            Err(fault) => return Ok(Err(fault.into())),
            Ok(None) => input.reserve(1024),
        }
        if socket.read_buf(input).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
}

async fn admit(
    node: &Node,
    login: &Login,
    pending: &PendingConnection,
) -> Result<Client, BrokerError> {
    let driver = pending.driver()?;
    let peer = pending.peer();
    if login.protocol_version != PROTOCOL_VERSION {
        return Err(BrokerError::not_implemented(format_args!(
            "protocol version {} is unknown; this broker speaks version {PROTOCOL_VERSION}",
            login.protocol_version
        )));
    }
    let [name, password] = [&login.user, &login.password].map(String::as_bytes);
    let user = if password.is_empty() && peer.certified.is_some() {
        pending.external_user().await?
    } else {
        driver.log_in(name, password, peer.remote.ip()).await?
    };
    let heartbeat_ms = (login.heartbeat_ms > 0).then(|| login.heartbeat_ms.max(MIN_HEARTBEAT_MS));
    let client = Client {
        dialect: Dialect::Native,
        user: user.name,
        grant: user.grant,
        peer: peer.clone(),
        vhost: None,
        heartbeat: heartbeat_ms.map(|millis| Duration::from_millis(millis.into())),
        properties: Table::from_iter([("connection_name", login.client_name.as_str())]),
        max_channels: node.limits().max_channels,
    };
    driver.view(|core| core.admit(&client))?;
    Ok(client)
}

async fn reject(
    node: &Node,
    socket: &mut impl Socket,
    pending: &PendingConnection,
    error: BrokerError,
    reply: impl FnOnce(BrokerError) -> Response,
) -> io::Result<Option<ConnectionTask<Decoder, Encoder>>> {
    let address = pending.peer().remote.ip();
    node.logins().log_refusal(address, &error);
    send(socket, reply(error)).await?;
    socket.shutdown().await?;
    let _ = timeout(LINGER, tokio::io::copy(socket, &mut tokio::io::sink())).await;
    Ok(None)
}

async fn send(socket: &mut impl Socket, response: Response) -> io::Result<()> {
    let mut frame = Vec::new();
    response.encode(&mut frame);
    socket.send(&frame).await
}
