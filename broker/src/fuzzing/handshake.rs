//! Runs the real handshakes, over bytes in memory.

use std::cell::RefCell;
use std::io::Cursor;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use mq_storage::simulation::Rig;
use tokio::io::Join;
use tokio::runtime::{Builder, Runtime};

use super::connection::Connection;
use super::{LIMITS, Wire};
use crate::catalog::Catalog;
use crate::connection_task::{PendingConnection, Socket};
use crate::core::Peer;
use crate::driver::manual::ManualDriver;
use crate::driver::{Driver, Node};
use crate::{amqp, native};

/// A socket in memory: the bytes that the client sends, and the bytes that it has been sent.
type Script = Join<Cursor<Vec<u8>>, Vec<u8>>;

impl Socket for Script {}

/// A handshake only reads the driver's users and virtual hosts, so one driver serves every run.
struct Harness {
    runtime: Runtime,
    driver: Arc<Driver>,
}

static HARNESS: LazyLock<Harness> = LazyLock::new(|| Harness::new().expect("a driver starts"));

impl Harness {
    fn new() -> Result<Self, Box<dyn std::error::Error>> {
        let runtime = Builder::new_current_thread().enable_time().build()?;
        let catalog = Catalog::in_memory()?;
        let store = Rig::with_files(&[]).open()?;
        let driver = Driver::start(
            Node::new(
                store.clone(),
                catalog,
                &crate::Config {
                    limits: *LIMITS,
                    ..Default::default()
                },
                [0; 16],
            )?,
            Arc::new(store),
        )?;
        // An unknown user would cost a slow hash. This hash never releases its permits, so no other
        // hash can start.
        let mut hashing = Box::pin(driver.node().logins().hash_password(String::new()));
        runtime.block_on(async { _ = (&mut hashing).now_or_never() });
        std::mem::forget(hashing);
        Ok(Self { runtime, driver })
    }
}

/// Sets the handshake harness up. Doing that in the first run would disturb its seeds and its count
/// of memory.
pub fn prepare() {
    LazyLock::force(&HARNESS);
}

/// Runs a handshake. Returns the connection to `target`, if the client is admitted, and the bytes
/// that the client has been sent.
pub(super) fn run(
    wire: Wire,
    greeting: &[u8],
    target: &Rc<RefCell<ManualDriver>>,
) -> (Option<Connection>, Vec<u8>) {
    let Harness { runtime, driver } = &*HARNESS;
    let _timers = runtime.enter();
    let peer = Peer::internal();
    let pending = PendingConnection::now(peer, Duration::from_secs(3600), Ok(driver.clone()));
    let mut socket: Script = tokio::io::join(Cursor::new(greeting.to_vec()), Vec::new());
    let connection = match wire {
        Wire::Amqp => amqp::open(driver.node(), &mut socket, &pending)
            .now_or_never()
            .and_then(|opened| Some(Connection::new(opened.ok()??, target))),
        Wire::Native => native::open(driver.node(), &mut socket, &pending)
            .now_or_never()
            .and_then(|opened| Some(Connection::new(opened.ok()??, target))),
    };
    let (unread, answers) = socket.into_inner();
    if let Some(connection) = &connection {
        connection.feed(&greeting[unread.position() as usize..]);
    }
    (connection, answers)
}
