//! A broker inside another program, for its tests.

use std::net::Ipv4Addr;
use std::sync::mpsc;
use std::thread::JoinHandle;

use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::{Broker, Config, Error, Protocol};

/// A new, empty broker on free ports of loopback, with the user `guest`. It has threads of its own, so it
/// works with any runtime or none. Dropping it stops it, and deletes its data.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let broker = mq_broker::Embedded::start()?;
///
/// let connection = mq_client::Connection::open(broker.native_url()).await?;
/// let channel = connection.channel().await?;
/// channel.declare_queue(mq_client::Queue::durable("jobs")).await?;
/// channel.send(mq_client::Message::new("jobs", "first")).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Embedded {
    amqp_url: String,
    native_url: String,
    http_url: String,
    /// Dropping the sender stops the thread.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _directory: TempDir,
}

impl Embedded {
    /// Returns when the broker takes connections.
    ///
    /// # Errors
    ///
    /// If the system refuses a temporary directory, a thread or a port.
    pub fn start() -> Result<Self, Error> {
        let failed = |cause| Error::system("start a broker", cause);
        let directory = TempDir::new().map_err(failed)?;
        let protocols = [Protocol::Amqp, Protocol::Native, Protocol::Http];
        let config = Config {
            data_dir: directory.path().to_owned(),
            listeners: protocols
                .map(|protocol| (protocol, (Ipv4Addr::LOCALHOST, 0).into()))
                .into(),
            ..Config::default()
        };
        let (stop, stopped) = oneshot::channel();
        let (report, opened) = mpsc::channel();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(failed)?;
        let serve = async move {
            match Broker::open(&config) {
                Err(error) => _ = report.send(Err(error)),
                Ok(broker) => {
                    _ = report.send(Ok(broker.addresses()));
                    if let Err(error) = broker.run(async { _ = stopped.await }).await {
                        tracing::error!(%error, "the embedded broker has failed");
                    }
                }
            }
        };
        let thread = std::thread::Builder::new().name("mq-embedded".into());
        let thread = thread
            .spawn(move || runtime.block_on(serve))
            .map_err(failed)?;
        let addresses = opened
            .recv()
            .map_err(|cause| failed(std::io::Error::other(cause)))??;
        Ok(Self {
            amqp_url: format!("amqp://guest:guest@{}/%2F", addresses[0]),
            native_url: format!("mq://guest:guest@{}/", addresses[1]),
            http_url: format!("http://{}", addresses[2]),
            running: Some((stop, thread)),
            _directory: directory,
        })
    }

    /// For any client of AMQP 0-9-1. It holds the login.
    pub fn amqp_url(&self) -> &str {
        &self.amqp_url
    }

    /// For `mq-client`. It holds the login.
    pub fn native_url(&self) -> &str {
        &self.native_url
    }

    /// The HTTP API is under `/api/` there, for `guest` with the password `guest`.
    pub fn http_url(&self) -> &str {
        &self.http_url
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
