//! How a broker is set up, as plain values.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use mq_storage::Options;

use crate::{Bootstrap, Error, Limits, OAuth, Protocol, ScrubPace, Tls};

pub(crate) const MAX_NODES: usize = 9;
const MAX_NAME_BYTES: usize = 63;
const MAX_HOST_BYTES: usize = 255;
const MIN_SECRET_BYTES: usize = 16;

/// How a broker is set up.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where messages and the catalog are kept. It is created if need be.
    pub data_dir: PathBuf,
    /// How messages are stored, and so what a confirmed one survives.
    pub storage: Options,
    /// `None` turns the scrub off.
    pub scrub: Option<ScrubPace>,
    /// Where to listen, for each protocol that is wanted.
    pub listeners: Vec<(Protocol, SocketAddr)>,
    /// Needed by the protocols that run over TLS.
    pub tls: Option<Tls>,
    /// What clients may use.
    pub limits: Limits,
    /// The first user and virtual host.
    pub bootstrap: Bootstrap,
    /// A file of definitions, which is imported before clients are served.
    pub definitions: Option<PathBuf>,
    /// `guest` may log in from any address.
    pub allows_remote_guest: bool,
    /// Set if clients may log in with tokens.
    pub oauth: Option<OAuth>,
    /// Set if the broker is one node of a cluster.
    pub cluster: Option<ClusterConfig>,
}

impl Default for Config {
    /// No listeners.
    fn default() -> Self {
        Self {
            data_dir: "mq-data".into(),
            storage: Options::default(),
            scrub: Some(ScrubPace::default()),
            listeners: Vec::new(),
            tls: None,
            limits: Limits::default(),
            bootstrap: Bootstrap::default(),
            definitions: None,
            allows_remote_guest: false,
            oauth: None,
            cluster: None,
        }
    }
}

/// How a node finds the others of its cluster.
#[derive(Clone)]
pub struct ClusterConfig {
    /// This node's name.
    pub node: String,
    /// Each node's `HOST:PORT`, by name. It includes this node.
    pub peers: BTreeMap<String, String>,
    /// Where to listen for the others, if not at this node's own entry.
    pub listen: Option<SocketAddr>,
    /// What every node derives its keys from.
    pub secret: String,
}

impl ClusterConfig {
    /// Checks one node's name, and its `HOST:PORT`.
    pub fn check_peer(name: &str, address: &str) -> Result<(), String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(format!(
                "{name:?} is no name for a node: use 1 to {MAX_NAME_BYTES} letters, digits, '-', '_' or '.'"
            ));
        }
        let is_host = |host: &str| {
            (1..=MAX_HOST_BYTES).contains(&host.len())
                && host
                    .bytes()
                    .all(|byte| is_allowed(byte) || b"[]:%".contains(&byte))
        };
        match address.rsplit_once(':') {
            Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(()),
            _ => Err(format!(
                "expected NAME=HOST:PORT, and {address:?} is no HOST:PORT"
            )),
        }
    }

    /// Returns the address to listen on.
    pub(crate) fn check(&self) -> Result<SocketAddr, Error> {
        let wrong = |problem: String| Err(Error::Config(problem));
        let node = &self.node;
        if self.secret.len() < MIN_SECRET_BYTES {
            return wrong(format!(
                "a cluster needs MQ_CLUSTER_SECRET, of at least {MIN_SECRET_BYTES} characters; `openssl rand -hex 32` makes one"
            ));
        }
        if !(2..=MAX_NODES).contains(&self.peers.len()) {
            return wrong(format!("peers must list 2 to {MAX_NODES} nodes"));
        }
        for (name, address) in &self.peers {
            Self::check_peer(name, address).map_err(Error::Config)?;
        }
        let Some(own) = self.peers.get(node) else {
            return wrong(format!("peers does not list this node, {node:?}"));
        };
        match self.listen.or_else(|| own.to_socket_addrs().ok()?.next()) {
            Some(address) => Ok(address),
            None => wrong(format!(
                "cannot resolve {own:?}, the address of this node; `cluster` can say where to listen"
            )),
        }
    }
}

impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClusterConfig")
            .field(&self.node)
            .field(&self.peers)
            .finish_non_exhaustive()
    }
}
