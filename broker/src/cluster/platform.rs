//! All that a node needs of its machine, apart from the disk and timers. The simulator has its own.

use std::io;

use futures_util::future::BoxFuture;

use super::link::Link;
use super::wire::{VERSIONS, Versions};

pub(crate) trait Platform: Send + Sync {
    /// Opens a link to whoever at this address has the cluster's secret.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Link>>;

    /// The addresses that `HOST:PORT` stands for now.
    fn resolve<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Vec<String>>>;

    /// The versions of the protocol that the node speaks.
    fn versions(&self) -> Versions {
        VERSIONS
    }

    /// Starts work that may wait for the disk.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Milliseconds since 1970.
    fn clock_ms(&self) -> u64;

    /// A random number other than 0.
    fn random_id(&self) -> u64;
}
