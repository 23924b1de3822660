//! A broker with a data directory of its own, which outlives restarts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Client, Process, RawClient, Signal};

/// A broker for one test. Dropping it kills the process and removes the directory.
pub struct Broker {
    // Declared first, so that it ends before its directory goes.
    process: Process,
    data_dir: TempDir,
    address: String,
    native_address: Option<String>,
    extra_args: Vec<String>,
}

impl Broker {
    /// The address that lets the system choose a free port.
    pub const ANY_PORT: &str = "127.0.0.1:0";

    /// Starts a broker with default settings, and waits until it listens.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a broker with more command-line arguments, which restarts keep.
    pub fn start_with(extra_args: &[&str]) -> Self {
        Self::launch(None, extra_args)
    }

    /// Starts a broker with default settings, and connects a client to it.
    pub async fn start_with_client() -> (Self, Client) {
        let broker = Self::start();
        let client = broker.client().await;
        (broker, client)
    }

    /// Starts a broker and a client, which declares a durable queue.
    pub async fn start_with_queue(name: &str) -> (Self, Client) {
        let (broker, client) = Self::start_with_client().await;
        client.queue(name).await;
        (broker, client)
    }

    /// Starts a broker and a client, which fills a durable queue with the numbers below `count`.
    pub async fn start_with_filled_queue(name: &str, count: u32) -> (Self, Client) {
        let (broker, client) = Self::start_with_client().await;
        client.filled_queue(name, count).await;
        (broker, client)
    }

    /// Starts a broker with default settings, and opens a raw connection to it.
    pub fn start_with_raw_client() -> (Self, RawClient) {
        let broker = Self::start();
        let raw = broker.raw_client();
        (broker, raw)
    }

    /// Starts a broker that speaks the native protocol too. Restarts keep that port, so that clients
    /// can reconnect.
    pub fn start_native() -> Self {
        Self::launch(Some(Self::ANY_PORT), &[])
    }

    /// Starts a broker with all three listeners.
    pub fn start_http() -> Self {
        Self::start_http_with(&[])
    }

    /// Starts a broker with all three listeners, and more arguments, which restarts keep.
    pub fn start_http_with(extra_args: &[&str]) -> Self {
        let extra_args = [&["--http", Self::ANY_PORT], extra_args].concat();
        Self::launch(Some(Self::ANY_PORT), &extra_args)
    }

    fn launch(native: Option<&str>, extra_args: &[&str]) -> Self {
        let extra_args: Vec<_> = extra_args.iter().map(ToString::to_string).collect();
        let data_dir = TempDir::new().expect("a data directory");
        let mut process = Process::spawn_with_native(
            data_dir.path(),
            Self::ANY_PORT,
            native.unwrap_or("off"),
            &extra_args,
        );
        let address = process.address_of("amqp");
        Self {
            native_address: native.map(|_| process.address_of("native")),
            process,
            data_dir,
            address,
            extra_args,
        }
    }

    /// Ends the process with `signal`. Unless that is SIGKILL, it must exit with status 0.
    pub fn stop(&mut self, signal: Signal) {
        let status = self.process.stop(signal);
        assert!(
            signal == Signal::KILL || status.success(),
            "the broker ended with {status}"
        );
    }

    /// Starts a stopped broker on the same directory, listening on `address`.
    pub fn start_again(&mut self, address: &str) {
        let native = self.native_address.as_deref().unwrap_or("off");
        self.process =
            Process::spawn_with_native(self.data_dir(), address, native, &self.extra_args);
        self.address = self.process.address_of("amqp");
    }

    /// Starts a stopped broker with a new native port too, for clients that can follow it there.
    pub fn start_on_new_ports(&mut self) {
        self.native_address = Some(Self::ANY_PORT.into());
        self.start_again(Self::ANY_PORT);
        self.native_address = Some(self.process.address_of("native"));
    }

    /// Stops and starts again. The port changes, since a parallel test may take the old one.
    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.start_again(Self::ANY_PORT);
    }

    /// Where the AMQP listener is, as `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Where the native listener is, as `host:port`.
    pub fn native_address(&self) -> &str {
        self.native_address
            .as_deref()
            .expect("the native listener is on")
    }

    /// Waits for the HTTP listener, and says where it is, as `host:port`. A restart changes it.
    pub fn http_address(&mut self) -> String {
        self.process.address_of("http")
    }

    /// The id of the current process.
    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The data directory.
    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    /// The contents of every file under the data directory of a stopped broker.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = BTreeMap::new();
        let mut pending = vec![self.data_dir().to_owned()];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                let entries = fs::read_dir(path).expect("the directory can be listed");
                pending.extend(entries.map(|entry| entry.expect("an entry").path()));
            } else {
                let contents = fs::read(&path).expect("the file can be read");
                files.insert(path, contents);
            }
        }
        files
    }

    /// Sends a signal, and does not wait.
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// What the current process has logged.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// A new lapin connection with one channel.
    pub async fn client(&self) -> Client {
        Client::connect(&self.address).await
    }

    /// A new raw connection with channel 1 open.
    pub fn raw_client(&self) -> RawClient {
        RawClient::open(&self.address, RawClient::FRAME_MAX, 0)
    }
}
