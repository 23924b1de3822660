//! Runs the real handshakes, over bytes in memory.

use std::io::Cursor;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use mq_storage::simulation::Rig;
use tokio::io::{AsyncRead, AsyncWrite, Join};
use tokio::runtime::{Builder, Runtime};

use super::{Greeted, LIMITS, Wire};
use crate::catalog::Catalog;
use crate::clock::Clock;
use crate::core::Peer;
use crate::hub::Hub;
use crate::session::{Arrival, Socket};
use crate::{amqp, native};

/// What the client sends before it falls silent, and what it has been sent.
type Script = Join<Cursor<Vec<u8>>, Vec<u8>>;

impl Socket for Script {
    fn halves(
        &mut self,
    ) -> (
        impl AsyncRead + Unpin + Send,
        impl AsyncWrite + Unpin + Send,
    ) {
        tokio::io::split(self)
    }
}

/// A handshake only looks at the hub's users and virtual hosts, so one hub serves every run.
struct Door {
    runtime: Runtime,
    hub: Arc<Hub>,
}

static DOOR: LazyLock<Door> = LazyLock::new(|| Door::new().expect("a hub starts"));

impl Door {
    fn new() -> Result<Self, Box<dyn std::error::Error>> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let (clock, catalog) = (Clock::start(), Catalog::in_memory()?);
        let store = Rig::with_files(&[]).open()?;
        let core = super::restore(&store, &catalog, clock.now());
        let hub = Hub::new(core, store, catalog, clock, *LIMITS)?;
        // An unknown user costs a slow hash. This one's turn never ends, so that no other starts.
        let mut hashing = Box::pin(hub.hash_password(String::new()));
        runtime.block_on(async { _ = (&mut hashing).now_or_never() });
        std::mem::forget(hashing);
        Ok(Self { runtime, hub })
    }
}

/// Sets the door up, which would otherwise disturb the first run's seeds and its count of memory.
pub fn prepare() {
    LazyLock::force(&DOOR);
}

/// The connection, if the client is let in, and what it has been sent.
pub(super) fn greet(wire: Wire, greeting: &[u8]) -> (Option<Greeted>, Vec<u8>) {
    let Door { runtime, hub } = &*DOOR;
    let _timers = runtime.enter();
    let address = ([127, 0, 0, 1], 0).into();
    let peer = Peer {
        remote: address,
        local: address,
        tls: false,
    };
    let arrival = Arrival::now(peer, Duration::from_secs(3600), None);
    let mut socket: Script = tokio::io::join(Cursor::new(greeting.to_vec()), Vec::new());
    let greeted = match wire {
        Wire::Amqp => amqp::greet(hub, &mut socket, &arrival).now_or_never(),
        Wire::Native => native::greet(hub, &mut socket, &arrival).now_or_never(),
    };
    let (unread, answers) = socket.into_inner();
    let greeted = greeted.flatten();
    if let Some(greeted) = &greeted {
        greeted.line.feed(&greeting[unread.position() as usize..]);
    }
    (greeted, answers)
}
