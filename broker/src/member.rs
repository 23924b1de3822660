//! A broker as a member of a cluster: its node, its cluster thread, and how both are rebuilt.
//!
//! A node whose directory is damaged or outdated *sets its data aside*, and starts as an empty one. The
//! old files are deleted once it is a voter again.

use std::net::TcpListener;
use std::sync::Arc;

use mq_storage::Fsync;

use crate::blocking::blocking;
use crate::cluster::{Cluster, ClusterThread, Exit, Keys};
use crate::driver::{Driver, Node};
use crate::listener::listen;
use crate::{ClusterConfig, Config, Error, data_directory};

/// What outlasts a rebuild.
pub(crate) struct MemberSetup {
    config: Config,
    cluster: ClusterConfig,
    keys: Keys,
    listener: TcpListener,
}

pub(crate) struct Member {
    setup: MemberSetup,
    node: Arc<Node>,
    thread: ClusterThread,
}

impl MemberSetup {
    /// Opens the cluster's port. It blocks.
    pub(crate) fn new(config: &Config, cluster: &ClusterConfig) -> Result<Self, Error> {
        if config.storage.fsync != Fsync::Always {
            return Err(Error::Config("a cluster needs fsync=always, since a node must not forget what it has acknowledged".into()));
        }
        let listener = listen(cluster.check()?)?.into_std();
        let mut config = config.clone();
        config.storage.replicated = true;
        Ok(Self {
            config,
            cluster: cluster.clone(),
            keys: Keys::derive(&cluster.secret),
            listener: listener.map_err(|cause| Error::system("listen for peers", cause))?,
        })
    }

    /// Opens the data directory, or rebuilds it if it needs that. It blocks.
    pub(crate) fn start(self) -> Result<Member, Error> {
        match self.open() {
            Ok((node, thread)) => Ok(Member {
                setup: self,
                node,
                thread,
            }),
            Err(Exit::Rebuild(reason)) => self.rebuild(&reason),
            Err(Exit::Failure(error)) => Err(error),
        }
    }

    /// It blocks.
    pub(crate) fn rebuild(self, reason: &str) -> Result<Member, Error> {
        let path = data_directory::set_aside(&self.config)?;
        tracing::warn!(
            reason,
            path = %path.display(),
            "setting this node's data aside, to fetch it from the cluster again"
        );
        match self.open() {
            Ok((node, thread)) => Ok(Member {
                setup: self,
                node,
                thread,
            }),
            Err(Exit::Rebuild(reason)) => Err(Error::Cluster(reason)),
            Err(Exit::Failure(error)) => Err(error),
        }
    }

    fn open(&self) -> Result<(Arc<Node>, ClusterThread), Exit> {
        let directory = &self.config.data_dir;
        let node =
            data_directory::open(&self.config, self.keys.login_key()).map_err(
                |error| match error {
                    Error::Catalog { problem, .. } if data_directory::is_replica(directory) => {
                        Exit::Rebuild(format!("its catalog is unusable: {problem}"))
                    }
                    Error::Storage(mq_storage::Error::NeedsRepair { path, problem, .. })
                        if data_directory::is_replica(directory) =>
                    {
                        Exit::Rebuild(format!("{} is damaged: {problem}", path.display()))
                    }
                    error => Exit::Failure(error),
                },
            )?;
        let replica = node.replica(data_directory::has_set_aside(directory));
        let thread =
            ClusterThread::start(&self.cluster, self.keys.clone(), &self.listener, replica);
        let thread = thread.inspect_err(|_| _ = node.close())?;
        Ok((node, thread))
    }
}

impl Member {
    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub(crate) fn cluster(&self) -> &Arc<Cluster> {
        self.thread.cluster()
    }

    /// Waits until the node cannot go on. Meanwhile it deletes any data that was set aside, once that is
    /// no longer needed, or is in the way of the new copy.
    pub(crate) async fn exited(&self) -> Exit {
        let cluster = self.cluster();
        let tidy = async {
            if data_directory::has_set_aside(self.node.store().path()) {
                cluster.leader_found().await;
                let store = self.node.store().clone();
                blocking(move || data_directory::make_room(&store)).await;
                cluster.joined().await;
                let directory = self.setup.config.data_dir.clone();
                blocking(move || data_directory::remove_set_aside(&directory)).await;
            }
            cluster.joined().await;
            tracing::info!("this node is a voter");
            std::future::pending().await
        };
        tokio::select! {
            exit = cluster.exited() => exit,
            never = tidy => never,
        }
    }

    /// Leaves the cluster, and closes the node with the driver that it may still have.
    pub(crate) async fn close(
        self,
        driver: Option<Arc<Driver>>,
    ) -> (MemberSetup, Result<(), Error>) {
        self.thread.stop().await;
        let closed =
            blocking(move || driver.map_or_else(|| self.node.close(), |driver| driver.close()));
        (self.setup, closed.await)
    }
}
