//! A running broker: its data directory, its listeners, and how it stops.

use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;

use mq_storage::Fsync;
use tokio::sync::{Notify, SetOnce};
use tokio::task::JoinSet;

use crate::blocking::blocking;
use crate::driver::Driver;
use crate::http::Http;
use crate::listener::{Acceptor, Ending, Listener};
use crate::{Config, Error, Tls, data_directory};

/// A broker that has opened its data directory and its ports.
pub struct Broker {
    driver: Arc<Driver>,
    listeners: Vec<Listener>,
    /// Each listener's protocol and address.
    endpoints: Vec<(&'static str, SocketAddr)>,
    fsync: Fsync,
    restart: Arc<Notify>,
}

impl Broker {
    /// Opens the ports and the data directory, and recovers from a crash if need be. It blocks meanwhile,
    /// and must be called within a tokio runtime.
    pub fn open(config: &Config) -> Result<Self, Error> {
        let tls = config.tls.as_ref().map(Tls::acceptor).transpose()?;
        let open = |&(protocol, address)| Listener::open(protocol, address, tls.as_ref());
        let listeners = config.listeners.iter().map(open);
        let listeners: Vec<_> = listeners.collect::<Result<_, Error>>()?;
        Ok(Self {
            driver: Driver::start(data_directory::open(config)?)?,
            endpoints: listeners.iter().map(Listener::endpoint).collect(),
            listeners,
            fsync: config.storage.fsync,
            restart: Arc::default(),
        })
    }

    /// Returns a function that has the broker replace its core with a new one, on the same open store.
    ///
    /// To clients that is like a crash and a restart: every connection is closed without a word, and all
    /// transient state is gone. The ports stay open. The function returns at once.
    pub fn core_restarter(&self) -> impl Fn() + Send + Sync + use<> {
        let restart = self.restart.clone();
        move || restart.notify_one()
    }

    /// Serves clients until `stop` completes, then closes their connections and the data directory.
    ///
    /// # Errors
    ///
    /// If a write or a sync fails. Nothing is confirmed from then on, and it returns at once.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        for (protocol, address) in &self.endpoints {
            tracing::info!(protocol, %address, "listening");
        }
        let mut stop = pin!(stop);
        let outcome = loop {
            match self.serve_term(stop.as_mut()).await {
                Ok(Ending::NewCore) => self = self.start_next_term().await?,
                outcome => break outcome,
            }
        };
        let closed = blocking(move || self.driver.close()).await;
        outcome.and(closed)
    }

    /// Serves clients with the current core, until that core and its connections have ended.
    async fn serve_term(
        &mut self,
        stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Ending, Error> {
        let driver = &self.driver;
        let http = Http::new(driver.clone(), self.endpoints.clone(), self.fsync);
        let acceptor = Arc::new(Acceptor::new(driver.clone(), http));
        let announced = Arc::new(SetOnce::new());
        let mut accept_loops = JoinSet::new();
        for listener in self.listeners.drain(..) {
            accept_loops.spawn(listener.run(acceptor.clone(), announced.clone()));
        }
        // These run as tasks of their own, since the caller's thread may not be a worker of the
        // runtime.
        let mut driver_tasks = JoinSet::new();
        driver_tasks.spawn(driver.clone().run());
        driver_tasks.spawn(driver.clone().follow_wall_clock());
        let mut outcome = tokio::select! {
            biased;
            failure = first_failure(&mut driver_tasks) => Err(failure),
            () = stop => Ok(Ending::Stop),
            () = self.restart.notified() => Ok(Ending::NewCore),
        };
        // The core must know of the ending before the connections are dropped, or it would delete their
        // auto-delete queues.
        match outcome {
            Ok(Ending::Stop) => {
                tracing::info!("stopping");
                driver.stop();
                _ = announced.set(Ending::Stop);
                tokio::select! {
                    _ = accept_loops.join_all() => {}
                    failure = first_failure(&mut driver_tasks) => outcome = Err(failure),
                }
            }
            Ok(Ending::NewCore) => {
                tracing::info!("replacing the core");
                driver.end();
                _ = announced.set(Ending::NewCore);
                self.listeners
                    .extend(accept_loops.join_all().await.into_iter().flatten());
            }
            Err(_) => driver.stop(),
        }
        driver_tasks.shutdown().await;
        outcome
    }

    /// Waits until nothing is left of the ended core, and starts the next one.
    async fn start_next_term(self) -> Result<Self, Error> {
        let node = self.driver.node().clone();
        self.driver.wait_until_dropped().await;
        let driver = blocking(move || Driver::start(node)).await?;
        Ok(Self { driver, ..self })
    }
}

async fn first_failure(driver_tasks: &mut JoinSet<Error>) -> Error {
    let ended = driver_tasks
        .join_next()
        .await
        .expect("the driver has tasks");
    ended.unwrap_or_else(|task| resume_unwind(task.into_panic()))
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
        let driver = Driver::start(data_directory::open(&config).unwrap()).unwrap();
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
