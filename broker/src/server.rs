//! A running broker: its data folder, its listeners, and how it stops.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use mq_storage::{Options, Store};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::catalog::Catalog;
use crate::clock::Clock;
use crate::core::{Core, Peer, Refusal, Role};
use crate::definitions::Password;
use crate::http::Http;
use crate::hub::Hub;
use crate::login::GUEST;
use crate::session::LINGER;
use crate::{Error, amqp, native};

/// How many connections may wait to be accepted, as when all clients come back after a restart.
const BACKLOG: u32 = 4096;

/// The pause after an accept has failed, most likely for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How a broker is set up.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where messages and the catalog are kept. It is created if need be.
    pub data_dir: PathBuf,
    /// How messages are stored, and so what a confirmed one survives.
    pub storage: Options,
    /// Where to listen, for each protocol that is wanted.
    pub listeners: Vec<(Protocol, SocketAddr)>,
    /// Created if the broker has no administrator but `guest`. A broker that starts with no user at
    /// all, and without this, gets the user `guest`.
    pub administrator: Option<Administrator>,
}

impl Default for Config {
    /// No listeners.
    fn default() -> Self {
        Self {
            data_dir: "mq-data".into(),
            storage: Options::default(),
            listeners: Vec::new(),
            administrator: None,
        }
    }
}

/// The first administrator.
#[derive(Clone)]
pub struct Administrator {
    /// The user's name.
    pub name: String,
    /// Only a hash of it is stored.
    pub password: String,
}

impl fmt::Debug for Administrator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Administrator")
            .field(&self.name)
            .finish_non_exhaustive()
    }
}

/// A protocol that the broker speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// AMQP 0-9-1.
    Amqp,
    /// The broker's own protocol, which `mq-client` and `mqctl` speak.
    Native,
    /// The management API, the metrics and the web page.
    Http,
}

impl Protocol {
    fn name(self) -> &'static str {
        match self {
            Self::Amqp => "amqp",
            Self::Native => "native",
            Self::Http => "http",
        }
    }

    async fn serve(self, hub: Arc<Hub>, http: Http, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let peer = Peer {
            remote: socket.peer_addr()?,
            local: socket.local_addr()?,
            tls: false,
        };
        match self {
            Self::Amqp => amqp::serve(hub, socket, peer).await,
            Self::Native => native::serve(hub, socket, peer).await,
            Self::Http => http.serve(socket, peer).await,
        }
    }
}

/// A broker that has opened its data folder and its ports.
pub struct Broker {
    hub: Arc<Hub>,
    http: Http,
    listeners: Vec<(Protocol, TcpListener)>,
}

impl Broker {
    /// Opens the ports and the data folder, and recovers from a crash if need be. It blocks meanwhile,
    /// and must be called within a tokio runtime.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let listeners = config.listeners.iter().map(|&(protocol, address)| {
            let listener = listen(address)
                .map_err(|cause| Error::system(format_args!("listen on {address}"), cause))?;
            Ok((protocol, listener))
        });
        let listeners: Vec<_> = listeners.collect::<Result<_, Error>>()?;
        let hub = open_data(config)?;
        let addresses = listeners.iter().filter_map(|(protocol, listener)| {
            Some((protocol.name(), listener.local_addr().ok()?))
        });
        Ok(Self {
            http: Http::new(hub.clone(), addresses.collect(), config.storage.fsync),
            hub,
            listeners,
        })
    }

    /// Serves clients until `stop` completes, then closes their connections and the data folder.
    ///
    /// # Errors
    ///
    /// If a write or a sync fails. Nothing is confirmed from then on, and it returns at once.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self {
            hub,
            http,
            listeners,
        } = self;
        let (stopping, stopped) = tokio::sync::watch::channel(());
        let mut acceptors = JoinSet::new();
        for (protocol, listener) in listeners {
            acceptors.spawn(accept(
                hub.clone(),
                http.clone(),
                protocol,
                listener,
                stopped.clone(),
            ));
        }
        // As a task of its own, since the caller's thread may be none of the runtime's workers.
        let mut driver = JoinSet::new();
        driver.spawn({
            let hub = hub.clone();
            async move { hub.run().await }
        });
        let serving = async {
            stop.await;
            tracing::info!("stopping");
            hub.step(Core::stop);
            drop(stopping);
            acceptors.join_all().await;
        };
        let failure = tokio::select! {
            () = pin!(serving) => None,
            Some(Ok(failure)) = driver.join_next() => Some(failure),
        };
        driver.shutdown().await;
        let closed = tokio::task::spawn_blocking(move || hub.close()).await;
        failure.map_or_else(
            || closed.map_err(|cause| Error::system("close the data folder", cause.into()))?,
            Err,
        )
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit it. It finds dead peers that have turned heartbeats off.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The catalog is read first, so that a folder that it refuses stays untouched.
fn open_data(config: &Config) -> Result<Arc<Hub>, Error> {
    let folder = Store::lock(&config.data_dir, config.storage.clone())?;
    let (catalog, contents) = Catalog::open(folder.path(), folder.holds_store()?)?;
    let (path, store) = (folder.path().to_owned(), folder.open()?);
    let clock = Clock::start();
    let core = Core::restore(store.clone(), contents, clock.now());
    let mut core = core.map_err(|refusal| Error::Catalog {
        folder: path,
        path: catalog.path().to_owned(),
        problem: refusal.reason.into(),
    })?;
    add_first_user(&mut core, config.administrator.as_ref())
        .map_err(|refusal| Error::Config(refusal.reason.into()))?;
    let hub = Hub::new(core, store, catalog, clock)?;
    hub.step(|core| core.failure().cloned())
        .map_or(Ok(hub), |failure| Err(failure.into()))
}

fn add_first_user(core: &mut Core, administrator: Option<&Administrator>) -> Result<(), Refusal> {
    let is_administered = core
        .users()
        .any(|user| *user.name != *GUEST && Role::Administrator.is_held_by(user));
    match administrator {
        Some(Administrator { name, password }) if !is_administered => {
            core.add_administrator(name, Password::new(password.as_bytes()))
        }
        None if core.users().next().is_none() => {
            core.add_administrator(GUEST, Password::public(GUEST.as_bytes()))
        }
        _ => Ok(()),
    }
}

async fn accept(
    hub: Arc<Hub>,
    http: Http,
    protocol: Protocol,
    listener: TcpListener,
    mut stopped: tokio::sync::watch::Receiver<()>,
) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(protocol = protocol.name(), %address, "listening");
    }
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopped.changed() => break,
        };
        match accepted {
            Ok((socket, peer)) => {
                let serving = protocol.serve(hub.clone(), http.clone(), socket);
                let logged = async { serving.await.unwrap_or_else(|error| log_lost(&error)) };
                connections.spawn(logged.instrument(tracing::info_span!("connection", %peer)));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
    drop(listener);
    // The core has told the others that it stops. An HTTP connection may just be idle.
    let patience = if protocol == Protocol::Http {
        Duration::ZERO
    } else {
        2 * LINGER
    };
    let _ = tokio::time::timeout(patience, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
    connections.shutdown().await;
}

fn log_lost(error: &io::Error) {
    match error.kind() {
        io::ErrorKind::TimedOut => tracing::warn!(%error, "dropping the connection"),
        _ => tracing::debug!(%error, "lost the connection"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::{
        Client, Command, DeclareQueue, Dialect, EventKind, Feedback, Message, Request, Token,
    };

    /// Native clients send no publish while blocked, so no later one could clear the state.
    #[tokio::test]
    async fn a_publisher_is_unblocked_when_its_waiting_publish_is_refused() {
        let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
        options.reserve_bytes = 1 << 60;
        let hub = open_data(&Config {
            data_dir: folder.path().to_owned(),
            storage: options,
            ..Config::default()
        })
        .unwrap();
        let address = ([127, 0, 0, 1], 0).into();
        let link = hub.connect(Client {
            dialect: Dialect::Native,
            user: "guest".into(),
            peer: Peer {
                remote: address,
                local: address,
                tls: false,
            },
            vhost: None,
            max_channels: 1,
            heartbeat: None,
            properties: Default::default(),
        });
        let offer = |command| {
            let request = Request {
                channel: 1,
                token: Token(0),
                quiet: true,
                command,
            };
            hub.step(|core| core.handle(link.key, &[request], 0)) == 1
        };
        let publish = |exchange| {
            let message = Message {
                exchange,
                routing_key: b"q",
                properties: &[0, 0],
                ..Message::default()
            };
            Command::Publish(
                message,
                Feedback {
                    return_unroutable: false,
                    confirm: true,
                },
            )
        };
        assert!(offer(Command::OpenChannel { vhost: "/" }));
        assert!(offer(Command::DeclareQueue(Box::new(DeclareQueue {
            name: "q",
            passive: false,
            durable: false,
            exclusive: false,
            auto_delete: false,
            arguments: Default::default()
        }))));
        assert!(!offer(publish(b"")));
        // As when it is offered again after its exchange was deleted.
        assert!(offer(publish(b"gone")));

        let mut events = Vec::new();
        hub.step(|core| core.take_events(link.key, &mut events));
        let kinds: Vec<_> = events.into_iter().map(|event| event.kind).collect();
        assert!(
            matches!(kinds[..], [EventKind::Blocked(_), EventKind::Unblocked]),
            "{kinds:?}"
        );
    }
}
