//! The handshake, from the protocol header to an open channel.

use mq_proto::amqp::{FRAME_MIN_SIZE, Method, MethodId, PROTOCOL_HEADER, RawTable, Table};

use super::CHANNEL;
use super::wire::{FRAME_MAX, Wire};
use crate::error::{Error, Result};
use crate::transport::Target;

pub(super) struct LoggedIn {
    pub(super) wire: Wire,
    /// The largest frame that may be sent.
    pub(super) frame_max: u32,
    pub(super) is_relayed: bool,
}

pub(super) async fn log_in(target: &Target) -> Result<LoggedIn> {
    let mut wire = Wire::dial(target).await.map_err(Error::Socket)?;
    wire.output.extend_from_slice(&PROTOCOL_HEADER);
    let start = wire.answer(|method| match method {
        Method::ConnectionStart {
            server_properties, ..
        } => Some(server_properties.decode().unwrap_or_default()),
        _ => None,
    });
    let is_relayed = start.await?.get("relayed").is_some();

    let (user, password) = target.options.credentials();
    Method::ConnectionStartOk {
        client_properties: RawTable::new(&client_properties().to_bytes()),
        mechanism: b"PLAIN",
        response: format!("\0{user}\0{password}").as_bytes(),
        locale: b"en_US",
    }
    .encode(0, &mut wire.output);
    let offer = wire.answer(|method| match method {
        Method::ConnectionTune { frame_max: 0, .. } => Some(FRAME_MAX),
        Method::ConnectionTune { frame_max, .. } => Some(frame_max),
        _ => None,
    });
    let frame_max = offer.await?.clamp(FRAME_MIN_SIZE, FRAME_MAX);

    // No heartbeats: a run that stands still is ended by its own time-out.
    let tune = Method::ConnectionTuneOk {
        channel_max: CHANNEL,
        frame_max,
        heartbeat: 0,
    };
    tune.encode(0, &mut wire.output);
    let virtual_host = target.options.vhost().as_bytes();
    Method::ConnectionOpen { virtual_host }.encode(0, &mut wire.output);
    expect(&mut wire, MethodId::CONNECTION_OPEN_OK).await?;
    Method::ChannelOpen {}.encode(CHANNEL, &mut wire.output);
    expect(&mut wire, MethodId::CHANNEL_OPEN_OK).await?;
    Ok(LoggedIn {
        wire,
        frame_max,
        is_relayed,
    })
}

pub(super) async fn expect(wire: &mut Wire, id: MethodId) -> Result<()> {
    wire.answer(|method| (method.id() == id).then_some(()))
        .await
}

fn client_properties() -> Table {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "consumer_cancel_notify",
        "publisher_confirms",
    ];
    let mut properties =
        Table::from_iter([("product", "mq-bench"), ("connection_name", "mq-bench")]);
    let capabilities = Table::from_iter(capabilities.map(|name| (name, true)));
    properties.insert("capabilities", capabilities);
    properties
}
