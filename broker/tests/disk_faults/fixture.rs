//! A data directory on a faulty disk, and the brokers that run on it in this process.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, mem, thread};

use lapin::Connection;
use mq_broker::{Broker, Config, Error, Protocol};
use mq_storage::Options;
use mq_tests::{Client, eventually, ok, soon};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::oneshot;
use tracing::Dispatch;

use crate::disk::FaultyDisk;
use crate::messages::QUEUE;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;

/// The directory, the disk and the settings, which outlive a restart.
pub(crate) struct Fixture {
    pub directory: TempDir,
    pub disk: FaultyDisk,
    /// So small that a few megabytes pass through every part of the store.
    pub options: Options,
    /// The protocol of the broker's only listener.
    pub protocol: Protocol,
}

/// A broker on a thread of its own. Dropping it asks it to stop.
pub(crate) struct Running {
    log: NamedTempFile,
    stop: oneshot::Sender<()>,
    outcome: oneshot::Receiver<Result<(), Error>>,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let directory = TempDir::new().expect("a data directory");
        let disk = FaultyDisk::new(directory.path());
        let mut options = Options::default();
        options.memory_bytes = 256 * KIB;
        options.wal_file_bytes = 128 * KIB;
        options.segment_bytes = 128 * KIB;
        options.reserve_bytes = 512 * KIB;
        options.gc.bytes = 32 * KIB;
        options.disk = Arc::new(disk.clone());
        Self {
            directory,
            disk,
            options,
            protocol: Protocol::Amqp,
        }
    }

    /// Starts a broker, and does not wait for it.
    pub(crate) fn start(&self) -> Running {
        let config = Config {
            data_dir: self.directory.path().to_owned(),
            storage: self.options.clone(),
            listeners: vec![(self.protocol, ([127, 0, 0, 1], 0).into())],
            ..Config::default()
        };
        let log = NamedTempFile::new().expect("a log file");
        let writer = Arc::new(log.reopen().expect("the log file opens"));
        let logger = tracing_subscriber::fmt().with_ansi(false);
        let logger = Dispatch::new(logger.with_writer(writer).finish());
        let (stop, stopped) = oneshot::channel();
        let (ended, outcome) = oneshot::channel();
        thread::spawn(move || ended.send(serve(&config, logger, stopped)));
        Running { log, stop, outcome }
    }

    /// Starts a broker, and connects to it.
    pub(crate) async fn start_with_client(&self) -> (Running, Client) {
        let mut broker = self.start();
        let client = broker.client().await;
        (broker, client)
    }

    /// Starts a broker, connects to it, and declares [`QUEUE`].
    pub(crate) async fn start_with_queue(&self) -> (Running, Client) {
        let (broker, client) = self.start_with_client().await;
        client.queue(QUEUE).await;
        (broker, client)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

fn serve(config: &Config, logger: Dispatch, stopped: oneshot::Receiver<()>) -> Result<(), Error> {
    // Tests share the process, so each broker's threads get a logger of their own for life.
    let adopt_logger = move || mem::forget(tracing::dispatcher::set_default(&logger));
    adopt_logger();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .on_thread_start(adopt_logger)
        .enable_all()
        .build();
    let serving = async { Broker::open(config)?.run(async { _ = stopped.await }).await };
    runtime.expect("a runtime").block_on(serving)
}

impl Running {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("the log can be read")
    }

    /// Waits until the broker listens.
    pub(crate) async fn address(&mut self) -> String {
        let mut address = String::new();
        eventually("the broker listens", async || {
            if let Ok(outcome) = self.outcome.try_recv() {
                panic!("the broker ended with {outcome:?}");
            }
            let log = self.log();
            let rest = log.split_once("address=");
            let found = rest.and_then(|(_, rest)| rest.split_once(char::is_whitespace));
            found.map(|(found, _)| address = found.into()).is_some()
        })
        .await;
        address
    }

    pub(crate) async fn url(&mut self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.address().await)
    }

    /// Opens a channel in confirm mode.
    pub(crate) async fn client(&mut self) -> Client {
        let uri = self.url().await;
        let connection = Arc::new(ok(Connection::connect(&uri, Default::default())).await);
        let channel = ok(connection.create_channel()).await;
        ok(channel.confirm_select(Default::default())).await;
        Client {
            channel,
            connection,
        }
    }

    /// Stops the broker, which must go well.
    pub(crate) async fn stop(self) {
        drop(self.stop);
        let outcome = soon(self.outcome).await.expect("the broker does not panic");
        outcome.expect("the broker stops cleanly");
    }

    /// Waits for the broker to end by itself, and returns what its error says.
    pub(crate) async fn failure(mut self) -> String {
        let outcome = soon(&mut self.outcome).await;
        let outcome = outcome.expect("the broker does not panic");
        outcome.expect_err("the broker fails").to_string()
    }
}
