//! Runs the cluster on a thread of its own, so that no heartbeat waits for a client or for the core's lock.

use std::net::TcpListener;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::secret::Keys;
use super::tcp::Tcp;
use super::{Cluster, Exit, Replica};
use crate::blocking::blocking;
use crate::{ClusterConfig, Error};

pub(crate) struct ClusterThread {
    cluster: Arc<Cluster>,
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
    _listening: JoinSet<std::convert::Infallible>,
}

impl ClusterThread {
    /// It blocks.
    pub(crate) fn start(
        config: &ClusterConfig,
        keys: Keys,
        listener: &TcpListener,
        replica: Replica,
    ) -> Result<Self, Exit> {
        let failed = |cause| Error::system("start the cluster's thread", cause);
        let tcp = Arc::new(Tcp::new(keys));
        let cluster = Cluster::open(&config.node, config.peers.clone(), replica, tcp.clone())?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let listener = listener
            .try_clone()
            .and_then(tokio::net::TcpListener::from_std)
            .map_err(failed)?;
        let (stop, stopped) = oneshot::channel();
        let (links, incoming) = mpsc::unbounded_channel();
        let run = cluster.clone().run(incoming, async { _ = stopped.await });
        // The caller's runtime does the handshakes, which strangers can start.
        let mut listening = JoinSet::new();
        listening.spawn(async move { tcp.listen(listener, links).await });
        let thread = std::thread::Builder::new().name("mq-cluster".into());
        let thread = thread.spawn(move || {
            runtime.block_on(run);
            // Work that waits for the disk ends when the store is closed.
            runtime.shutdown_background();
        });
        Ok(Self {
            cluster,
            stop,
            _listening: listening,
            thread: thread.map_err(failed)?,
        })
    }

    pub(crate) fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        let joined = blocking(|| self.thread.join()).await;
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}
