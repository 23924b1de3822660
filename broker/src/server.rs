//! A running broker: its data directory, its listeners, its cores, and how it stops.

use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::acceptor::{Acceptor, Ending};
use crate::blocking::blocking;
use crate::cluster::{Cluster, Exit};
use crate::driver::{Driver, Node};
use crate::http::Front;
use crate::listener::Listener;
use crate::member::{Member, MemberSetup};
use crate::startup_file::StartupFile;
use crate::tls::Certificates;
use crate::{Config, Error, ScrubPace, alarms, data_directory, scrub};

/// How long a leader that stops goes on leading, so that its clients get their last confirms.
const LAST_EVENTS_TIME: Duration = Duration::from_millis(50);

/// A broker that has opened its data directory and its ports.
pub struct Broker {
    role: Role,
    listeners: Vec<Listener>,
    front: Front,
    scrub: Option<ScrubPace>,
    definitions: Option<StartupFile>,
}

enum Role {
    /// It has one core for as long as it runs.
    Alone(Arc<Driver>),
    /// It has a core whenever it leads.
    Member(Box<Member>),
}

impl Broker {
    /// Opens the ports and the data directory, and recovers from a crash if need be. It blocks meanwhile,
    /// and must be called within a tokio runtime.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let tls = config.tls.as_ref().map(Certificates::load).transpose()?;
        let definitions = config
            .definitions
            .as_deref()
            .map(|path| StartupFile::read(path, &config.bootstrap))
            .transpose()?;
        let config = &mut config.clone();
        config.bootstrap.omits_guest |= definitions.as_ref().is_some_and(StartupFile::has_users);
        let open = |&(protocol, address)| Listener::open(protocol, address, tls.as_ref());
        let listeners = config.listeners.iter().map(open);
        let listeners: Vec<_> = listeners.collect::<Result<_, Error>>()?;
        let role = match &config.cluster {
            Some(cluster) => Role::Member(Box::new(MemberSetup::new(config, cluster)?.start()?)),
            None => Role::Alone(start_alone(config)?),
        };
        let endpoints = listeners.iter().map(Listener::endpoint).collect();
        Ok(Self {
            role,
            listeners,
            front: Front {
                endpoints,
                fsync: config.storage.fsync,
                certificates: tls,
            },
            scrub: config.scrub,
            definitions,
        })
    }

    /// In the order of [`Config::listeners`].
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.front
            .endpoints
            .iter()
            .map(|(_, address)| *address)
            .collect()
    }

    /// A function that has the certificates loaded again, if there are any.
    pub fn reloader(&self) -> Option<impl Fn() + Send + use<>> {
        let certificates = self.front.certificates.clone()?;
        Some(move || certificates.request_reload())
    }

    /// Serves clients until `stop` completes, then closes their connections and the data directory.
    ///
    /// # Errors
    ///
    /// If a write or a sync fails. Nothing is confirmed from then on, and it returns at once.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self {
            role,
            mut listeners,
            front,
            scrub,
            definitions,
        } = self;
        if let (Role::Alone(driver), Some(file)) = (&role, &definitions) {
            let imported = tokio::select! {
                error = driver.clone().run() => Err(error),
                imported = file.import(driver) => imported,
            };
            if imported.is_err() {
                let driver = driver.clone();
                return imported.and(blocking(move || driver.close()).await);
            }
        }
        let definitions = definitions.filter(|_| matches!(role, Role::Member(_)));
        for (protocol, address) in &front.endpoints {
            tracing::info!(protocol, %address, "listening");
        }
        let _following: JoinSet<_> = front
            .certificates
            .clone()
            .map(Certificates::follow)
            .into_iter()
            .collect();
        let mut stop = pin!(stop);
        let mut member = match role {
            Role::Member(member) => member,
            Role::Alone(driver) => {
                let acceptor = Acceptor::new(driver.node().clone(), None, front);
                acceptor.offer(driver.clone());
                let core = async {
                    tokio::select! {
                        error = drive(&driver) => Exit::Failure(error),
                        never = scrub::run(driver.node().store(), scrub) => match never {},
                        never = alarms::log(driver.node(), || acceptor.driver()) => match never {},
                    }
                };
                let exit = serve(&acceptor, None, &mut listeners, core, stop).await;
                let closed = blocking(move || driver.close()).await;
                return exit.map_or(Ok(()), Exit::into_result).and(closed);
            }
        };
        loop {
            let cluster = member.cluster();
            let acceptor =
                Acceptor::new(member.node().clone(), Some(cluster.clone()), front.clone());
            let cores = async {
                tokio::select! {
                    exit = member.exited() => exit,
                    error = lead(member.node(), cluster, &acceptor, definitions.as_ref()) => Exit::Failure(error),
                    never = scrub::run(member.node().store(), scrub) => match never {},
                    never = alarms::log(member.node(), || acceptor.driver()) => match never {},
                }
            };
            let exit = serve(
                &acceptor,
                Some(cluster),
                &mut listeners,
                cores,
                stop.as_mut(),
            )
            .await;
            let (setup, closed) = member.close(acceptor.driver()).await;
            let Some(Exit::Rebuild(reason)) = exit else {
                return exit.map_or(Ok(()), Exit::into_result).and(closed);
            };
            *member = blocking(move || setup.rebuild(&reason)).await?;
        }
    }
}

fn start_alone(config: &Config) -> Result<Arc<Driver>, Error> {
    data_directory::detach_if_unclustered(config)?;
    let node = data_directory::open(config, uuid::Uuid::new_v4().into_bytes())?;
    node.store().wait_until_applied()?;
    Driver::start(node.clone(), Arc::new(node.store().clone()))
}

/// Accepts connections while `cores` runs, and then ends them. Returns `None` after a clean stop.
async fn serve(
    acceptor: &Arc<Acceptor>,
    cluster: Option<&Arc<Cluster>>,
    listeners: &mut Vec<Listener>,
    cores: impl Future<Output = Exit>,
    stop: Pin<&mut impl Future<Output = ()>>,
) -> Option<Exit> {
    let mut accept_loops: JoinSet<_> = listeners
        .drain(..)
        .map(|listener| acceptor.clone().listen(listener))
        .collect();
    if let Some(cluster) = cluster {
        let relayed = acceptor.clone().take_relayed(cluster.clone());
        accept_loops.spawn(async {
            relayed.await;
            None
        });
    }
    let mut cores = pin!(cores);
    let exit = tokio::select! {
        biased;
        exit = &mut cores => Some(exit),
        () = stop => None,
    };
    // The core must know of the ending before the connections are dropped, or it would delete their
    // auto-delete queues.
    acceptor.driver().inspect(|driver| driver.stop());
    match exit {
        None => {
            tracing::info!("stopping");
            acceptor.end(Ending::Stop);
            let hand_over = async {
                let Some(cluster) = cluster else { return };
                if let Some(driver) = acceptor.driver() {
                    _ = timeout(LAST_EVENTS_TIME, driver.idle()).await;
                }
                cluster.hand_over().await;
            };
            tokio::select! {
                _ = async { tokio::join!(accept_loops.join_all(), hand_over) } => None,
                exit = cores => Some(exit).filter(|exit| matches!(exit, Exit::Failure(_))),
            }
        }
        Some(Exit::Rebuild(_)) => {
            acceptor.end(Ending::Reopen);
            listeners.extend(accept_loops.join_all().await.into_iter().flatten());
            exit
        }
        Some(Exit::Failure(_)) => exit,
    }
}

/// Runs a driver until its core fails or is ended.
async fn drive(driver: &Arc<Driver>) -> Error {
    // These run as tasks of their own, since the caller's thread may not be a worker of the runtime.
    let mut tasks = JoinSet::new();
    tasks.spawn(driver.clone().run());
    tasks.spawn(driver.clone().follow_wall_clock());
    let sampled = driver.clone();
    tasks.spawn(async move { match sampled.history().record(&sampled).await {} });
    let shovelled = driver.clone();
    tasks.spawn(async move { match shovelled.shovels().run(&shovelled).await {} });
    let ended = tasks.join_next().await.expect("the driver has tasks");
    ended.unwrap_or_else(|task| resume_unwind(task.into_panic()))
}

/// Runs a new core for each leadership of this node. Returns only if one fails for another reason than
/// the end of its leadership.
async fn lead(
    node: &Arc<Node>,
    cluster: &Cluster,
    acceptor: &Acceptor,
    definitions: Option<&StartupFile>,
) -> Error {
    loop {
        let leadership = cluster.lead().await;
        let store = node.store();
        let node = node.clone();
        let log = leadership.clone();
        let error = match blocking(|| Driver::start(node, log)).await {
            Err(error) => error,
            Ok(driver) => {
                cluster.settle(&leadership).await;
                let offer = async {
                    if let Some(file) = definitions {
                        file.import_if_changed(&driver).await;
                    }
                    acceptor.offer(driver.clone());
                    cluster.announce(&leadership);
                    std::future::pending().await
                };
                let error = tokio::select! {
                    biased;
                    () = leadership.ended() => mq_storage::Error::Closed.into(),
                    error = drive(&driver) => error,
                    never = offer => never,
                };
                leadership.end();
                if driver.view(|core| core.is_stopping()) && !driver.has_connections() {
                    // Its clients have been told, and get time to answer.
                    return std::future::pending().await;
                }
                driver.end();
                acceptor.withdraw();
                driver.wait_until_dropped().await;
                error
            }
        };
        leadership.end();
        match error {
            // This frees the memory of the transient queues.
            Error::Storage(mq_storage::Error::Closed) => _ = store.reset_volatile_state(),
            error => return error,
        }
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
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config {
            data_dir: directory.path().to_owned(),
            ..Config::default()
        };
        config.storage.reserve_bytes = 1 << 60;
        let driver = start_alone(&config).unwrap();
        let connection = driver.connect(Client::for_test(Dialect::Native, "guest"));
        let offer = |command| {
            let request = Request {
                channel: 1,
                token: Token(0),
                quiet: true,
                command,
            };
            driver.step(|core| core.handle(connection.key(), &[request], 0)) == 1
        };
        let publish = |exchange| {
            let message = Message {
                exchange,
                routing_key: b"q",
                properties: &[0, 0],
                ..Message::default()
            };
            let feedback = Feedback {
                return_unroutable: false,
                confirm: true,
            };
            Command::Publish(message, feedback)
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
        driver.step(|core| core.take_events(connection.key(), &mut events));
        let kinds: Vec<_> = events.into_iter().map(|event| event.kind).collect();
        assert!(
            matches!(kinds[..], [EventKind::Blocked(_), EventKind::Unblocked]),
            "{kinds:?}"
        );
    }
}
