//! Shovels: each moves messages from a queue or an exchange of one broker to another, over AMQP 0-9-1.
//!
//! They run beside a core, so in a cluster they move with the leadership. An end on this broker is an
//! ordinary AMQP connection, over a pipe in memory.

mod end;
mod forward;
mod status;
mod transfer;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use crate::core::{Administration, Core, Parameter};
use crate::definitions::{DeleteAfter, ParameterKey, Shovel};
use crate::driver::Driver;
use end::Connector;
use forward::Forwarder;
pub(crate) use status::Status;
use transfer::{Failure, Transfer};

#[derive(Default)]
pub(crate) struct Shovels {
    running: Mutex<BTreeMap<ParameterKey, Running>>,
    changed: Notify,
}

struct Running {
    parameter: Arc<Parameter>,
    status: Arc<Mutex<Status>>,
    task: tokio::task::AbortHandle,
}

impl Shovels {
    /// Has the running shovels compared with their definitions.
    pub(crate) fn note_change(&self) {
        self.changed.notify_one();
    }

    pub(crate) fn status(&self, key: &ParameterKey) -> Status {
        let running = self.running.lock();
        running
            .get(key)
            .map(|one| one.status.lock().clone())
            .unwrap_or_default()
    }

    pub(crate) fn restart(&self, key: &ParameterKey) {
        self.running
            .lock()
            .remove(key)
            .inspect(|one| one.task.abort());
        self.note_change();
    }

    /// Keeps a task running for each shovel that is defined.
    pub(crate) async fn run(&self, driver: &Arc<Driver>) -> Infallible {
        let mut tasks = JoinSet::new();
        loop {
            self.follow(driver, &mut tasks);
            self.changed.notified().await;
            while tasks.try_join_next().is_some() {}
        }
    }

    fn follow(&self, driver: &Arc<Driver>, tasks: &mut JoinSet<()>) {
        let defined = driver.view(Core::shovels);
        let mut running = self.running.lock();
        let mut earlier = std::mem::take(&mut *running);
        for parameter in defined {
            let key = parameter.definition.key.clone();
            let is_same =
                |one: &Running| one.parameter.definition.value == parameter.definition.value;
            if earlier.get(&key).is_some_and(is_same) {
                running.extend(earlier.remove_entry(&key));
            } else if let Ok(shovel) = Shovel::parse(&parameter.definition.value) {
                let status = Arc::<Mutex<Status>>::default();
                let span = tracing::info_span!(parent: None, "shovel", vhost = &*key.vhost, name = &*key.name);
                let task = tasks.spawn(
                    run(driver.clone(), key.clone(), shovel, status.clone()).instrument(span),
                );
                running.insert(
                    key,
                    Running {
                        parameter,
                        status,
                        task,
                    },
                );
            }
        }
        earlier.values().for_each(|one| one.task.abort());
    }
}

/// Runs one shovel until it has moved all that it is meant to, and then deletes it.
async fn run(driver: Arc<Driver>, key: ParameterKey, shovel: Shovel, status: Arc<Mutex<Status>>) {
    let mut connector = Connector::new(&driver, &key, &shovel);
    let forwarder = Forwarder::new(&key, &shovel);
    while let Err(failure) = attempt(&shovel, &mut connector, &forwarder, &status).await {
        status.lock().fail(&failure);
        if shovel.reconnect_delay == 0 {
            return;
        }
        sleep(Duration::from_secs(shovel.reconnect_delay)).await;
    }
    tracing::info!(
        messages = status.lock().forwarded(),
        "a shovel has finished"
    );
    if let Err(error) = driver
        .administer(Administration::DeleteParameter(key.clone()))
        .await
    {
        tracing::warn!(%error, "cannot delete a shovel that has finished");
    }
}

/// Works with one connection to the source. It outlasts failures of the destination, since each further
/// delivery of a message could count against its delivery limit.
async fn attempt(
    shovel: &Shovel,
    connector: &mut Connector<'_>,
    forwarder: &Forwarder<'_>,
    status: &Mutex<Status>,
) -> Result<(), Failure> {
    let mut destination = connector
        .destination()
        .await
        .map_err(Failure::Destination)?;
    let wanted = |length| match shovel.src_delete_after {
        DeleteAfter::Never => None,
        DeleteAfter::QueueLength => Some(length),
        DeleteAfter::Count(count) => Some(count.saturating_sub(status.lock().forwarded())),
    };
    let source = connector.source(wanted).await.map_err(Failure::Source)?;
    let mut transfer = Transfer::new(source, forwarder, status);
    loop {
        status.lock().start();
        let mut failure = match transfer.run(destination).await {
            Err(failure @ Failure::Destination(_)) if shovel.reconnect_delay > 0 => failure,
            outcome => return outcome,
        };
        destination = loop {
            status.lock().fail(&failure);
            let reconnect = async {
                sleep(Duration::from_secs(shovel.reconnect_delay)).await;
                connector.destination().await
            };
            match transfer.hold_during(reconnect).await? {
                Ok(destination) => break destination,
                Err(error) => failure = Failure::Destination(error),
            }
        };
    }
}
