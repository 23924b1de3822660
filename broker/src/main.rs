//! The `mq-broker` command.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use mq_broker::{Broker, Config, Error, Protocol};
use mq_storage::{Fsync, Options};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// How many queues can wait for the disk at once.
const DISK_READERS: usize = 8;

/// A durable message broker that speaks AMQP 0-9-1 and a native protocol.
///
/// It stops cleanly on SIGTERM and Ctrl-C. RUST_LOG sets how much it logs.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Where messages and definitions are kept
    #[arg(long, value_name = "DIR", default_value = "./mq-data")]
    data_dir: PathBuf,

    /// Where to listen for AMQP 0-9-1
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:5672", value_parser = listen_on)]
    amqp: Listen,

    /// Where to listen for the native protocol, which mqctl speaks
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:5680", value_parser = listen_on)]
    native: Listen,

    /// Where to listen for the HTTP API, the metrics and the web page
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:15672", value_parser = listen_on)]
    http: Listen,

    /// When messages are synced: before each confirm, within an interval such as 100ms, or when the
    /// kernel decides. All three survive a kill; only `always` loses nothing in a power cut
    #[arg(long, value_name = "always|INTERVAL|never", default_value = "always", value_parser = fsync)]
    fsync: Fsync,
}

#[derive(Clone)]
struct Listen(Option<SocketAddr>);

fn listen_on(text: &str) -> Result<Listen, String> {
    if text == "off" {
        return Ok(Listen(None));
    }
    let mut addresses = text
        .to_socket_addrs()
        .map_err(|error| format!("{error}; expected HOST:PORT or off"))?;
    addresses
        .next()
        .map(|address| Listen(Some(address)))
        .ok_or_else(|| "the host has no address".to_owned())
}

fn fsync(text: &str) -> Result<Fsync, String> {
    match text {
        "always" => Ok(Fsync::Always),
        "never" => Ok(Fsync::Never),
        _ => humantime::parse_duration(text)
            .map(Fsync::Interval)
            .map_err(|_| "expected always, never, or a time such as 100ms".to_owned()),
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .from_env_lossy();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false);
    log.with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mq-broker: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<(), Error> {
    let listeners = [
        (Protocol::Amqp, arguments.amqp),
        (Protocol::Native, arguments.native),
        (Protocol::Http, arguments.http),
    ]
    .into_iter()
    .filter_map(|(protocol, listen)| Some((protocol, listen.0?)));
    let mut storage = Options::default();
    storage.fsync = arguments.fsync;
    let config = Config {
        data_dir: arguments.data_dir,
        storage,
        listeners: listeners.collect(),
        administrator: None,
    };

    // One core is left to the store's threads.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .worker_threads(workers)
        .max_blocking_threads(DISK_READERS)
        .enable_all()
        .build();
    runtime
        .map_err(|cause| Error::system("start the runtime", cause))?
        .block_on(async {
            let listen_for =
                |kind| signal(kind).map_err(|cause| Error::system("listen for signals", cause));
            let (mut terminate, mut interrupt) = (
                listen_for(SignalKind::terminate())?,
                listen_for(SignalKind::interrupt())?,
            );
            let stop = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            Broker::open(&config)?.run(stop).await
        })
}
