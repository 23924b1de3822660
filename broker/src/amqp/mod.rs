//! The AMQP 0-9-1 front end. It translates, and decides nothing that the core could.

mod content;
mod decoder;
mod encoder;
mod handshake;
mod methods;

use std::io;
use std::sync::Arc;

use mq_proto::amqp::MethodId;

use crate::core::Token;
use crate::hub::Hub;
use crate::session::{Arrival, Session, Socket};

/// Serves one connection to its end.
pub(crate) async fn serve(
    hub: &Arc<Hub>,
    mut socket: impl Socket,
    arrival: Arrival,
) -> io::Result<()> {
    let Some(opened) = handshake::run(hub, &mut socket, &arrival).await? else {
        return Ok(());
    };
    let handshake::Opened {
        client,
        input,
        terms,
    } = opened;
    let (heartbeat, encoder) = (client.heartbeat, encoder::Encoder::new(&terms));
    Session {
        link: hub.connect(client),
        input,
        heartbeat,
        encoder,
        decoder: decoder::Decoder::new(terms),
    }
    .run(&mut socket)
    .await
}

/// Shakes hands as [`serve`] does, and leaves the rest to a driver that has no socket.
#[cfg(feature = "fuzzing")]
pub(crate) async fn greet(
    hub: &Hub,
    socket: &mut impl Socket,
    arrival: &Arrival,
) -> Option<crate::fuzzing::Greeted> {
    let opened = handshake::run(hub, socket, arrival).await.ok()??;
    let encoder = encoder::Encoder::new(&opened.terms);
    let codec = (decoder::Decoder::new(opened.terms), encoder);
    Some(crate::fuzzing::Greeted::new(
        opened.client,
        opened.input,
        codec,
    ))
}

/// A request's token is its method, which is all that a reply or a close has to name.
fn token(method: MethodId) -> Token {
    Token(u64::from(method.class) << 16 | u64::from(method.method))
}

fn method_of(token: Token) -> MethodId {
    MethodId {
        class: (token.0 >> 16) as u16,
        method: token.0 as u16,
    }
}
