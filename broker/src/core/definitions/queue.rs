//! The definitions of queues: declaring, finding and deleting them.

use std::sync::Arc;

use mq_proto::amqp::{ReplyCode, Table, Value};
use mq_storage::QueueId;

use crate::catalog::Change;
use crate::core::api::{
    BrokerError, ConnectionKey, DeclareQueue, QueueKey, Resource, Result, VhostKey,
};
use crate::core::definitions::{Access, Action, Bindings, Definitions, Right, arguments};
use crate::core::step::{BatchId, Context};
use crate::definitions::{PolicyDefinition, QueueDefinition};

/// A delay queue holds the messages of a delayed exchange. Its name is this prefix and the exchange's name.
pub(crate) const DELAY_QUEUE_PREFIX: &str = "amq.delayed.";

/// The [work](crate::core::step::work) of creating or deleting a queue.
pub(crate) const QUEUE_WORK: u64 = 70;

/// What a queue was declared with.
pub(crate) struct QueueSpec {
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that owns an exclusive queue.
    pub owner: Option<ConnectionKey>,
    pub arguments: Table,
}

impl QueueSpec {
    /// `default_type` is the virtual host's default queue type. It applies if the arguments name no type,
    /// and the queue can be a quorum queue.
    pub(super) fn new(
        durable: bool,
        auto_delete: bool,
        owner: Option<ConnectionKey>,
        arguments: Table,
        default_type: Option<&str>,
    ) -> Self {
        let mut spec = Self {
            durable,
            auto_delete,
            owner,
            arguments,
        };
        // Some tools write this for no type.
        if spec.arguments.get("x-queue-type").and_then(Value::as_str) == Some("undefined") {
            spec.arguments.remove("x-queue-type");
        }
        if default_type == Some("quorum")
            && spec.is_stored()
            && !auto_delete
            && spec.arguments.get("x-queue-type").is_none()
        {
            spec.arguments.insert("x-queue-type", "quorum");
        }
        spec
    }

    pub(super) fn check_same(&self, queue: Resource<'_>, current: &Self) -> Result {
        if self.owner != current.owner {
            return Err(locked(queue));
        }
        queue.check_same("durable", self.is_stored(), current.is_stored())?;
        queue.check_same("auto_delete", self.auto_delete, current.auto_delete)?;
        arguments::check_same_queue(queue, &self.arguments, &current.arguments)
    }

    pub(crate) fn is_quorum(&self) -> bool {
        arguments::queue_type(&self.arguments) == "quorum"
    }

    /// An exclusive queue ends with its connection, so there is nothing to store.
    pub(crate) fn is_stored(&self) -> bool {
        self.durable && self.owner.is_none()
    }
}

/// All that defines a queue. Its messages and consumers are kept by `queues`, under the same key.
pub(crate) struct DeclaredQueue {
    pub vhost: VhostKey,
    pub name: Arc<str>,
    /// Identifies the queue in the catalog and in the store.
    pub number: u64,
    pub spec: QueueSpec,
    pub policy: Option<Arc<PolicyDefinition>>,
    pub operator_policy: Option<Arc<PolicyDefinition>>,
    /// The batch that records the queue.
    pub declared: BatchId,
    /// The bindings whose destination it is.
    pub bindings: Bindings,
    /// The queue has been deleted, and has not been freed yet.
    pub deleting: bool,
    /// The epoch of the last routing that reached the queue.
    pub(super) visited: u64,
}

impl DeclaredQueue {
    pub(super) fn durable_id(&self) -> Option<QueueId> {
        self.spec.is_stored().then(|| QueueId::durable(self.number))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct QueueChurn {
    pub declared: u64,
    pub created: u64,
    pub deleted: u64,
}

/// A name that no client would choose or can guess.
pub(crate) fn generated_name(prefix: &str) -> Arc<str> {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple()).into()
}

/// The name under which the store keeps a queue, so that it can be found without the catalog.
pub(crate) fn store_label(vhost: &str, name: &str) -> String {
    format!("{}:{vhost}:{name}", vhost.len())
}

fn locked(queue: Resource<'_>) -> BrokerError {
    let why = "It belongs to another connection, or was declared with another exclusive flag.";
    BrokerError::new(
        ReplyCode::ResourceLocked,
        format_args!("cannot obtain exclusive access to locked {queue}. {why}"),
    )
}

impl Definitions {
    #[inline]
    pub(crate) fn queue(&self, key: QueueKey) -> &DeclaredQueue {
        &self.queues[key]
    }

    pub(crate) fn queue_churn(&self) -> QueueChurn {
        self.queue_churn
    }

    pub(crate) fn get_queue(&self, key: QueueKey) -> Option<&DeclaredQueue> {
        self.queues.get(key)
    }

    pub(crate) fn queue_definition(&self, key: QueueKey) -> QueueDefinition {
        let queue = &self.queues[key];
        QueueDefinition {
            name: queue.name.clone(),
            vhost: self.vhosts[queue.vhost].name.clone(),
            durable: queue.spec.durable,
            auto_delete: queue.spec.auto_delete,
            arguments: queue.spec.arguments.clone(),
        }
    }

    pub(crate) fn queue_resource(&self, key: QueueKey) -> Resource<'_> {
        let queue = &self.queues[key];
        self.vhosts[queue.vhost].queue(&queue.name)
    }

    /// Fails if the queue is exclusive to another connection.
    pub(crate) fn find_queue(&self, access: &Access, name: &str) -> Result<Option<QueueKey>> {
        let key = self.vhosts[access.vhost()].queues.get(name.as_bytes());
        key.map(|&key| self.check_owner(access, key)).transpose()
    }

    /// Like [`find_queue`](Self::find_queue), and also fails if there is no such queue.
    pub(crate) fn require_queue(&self, access: &Access, name: &str) -> Result<QueueKey> {
        self.check_owner(access, self.vhosts[access.vhost()].require_queue(name)?)
    }

    pub(super) fn check_owner(&self, access: &Access, key: QueueKey) -> Result<QueueKey> {
        match self.queues[key].spec.owner {
            Some(owner) if owner != access.connection => Err(locked(self.queue_resource(key))),
            _ => Ok(key),
        }
    }

    /// The queue of this name that has been deleted but not freed. The catalog holds only one queue of a
    /// name, so no other may be created until then.
    pub(crate) fn deleting_queue(&self, vhost: VhostKey, name: &str) -> Option<QueueKey> {
        self.vhosts[vhost].deleting.get(name).copied()
    }

    /// `name` replaces the name in `declare`.
    pub(crate) fn declare_queue(
        &mut self,
        access: &Access,
        name: &str,
        declare: &DeclareQueue<'_>,
        cx: &mut Context,
    ) -> Result<QueueKey> {
        if declare.passive {
            return self.require_queue(access, name);
        }
        self.queue_churn.declared += 1;
        let vhost = &self.vhosts[access.vhost()];
        vhost.queue(name).check_unreserved()?;
        let name = if name.is_empty() {
            generated_name("amq.gen-")
        } else {
            name.into()
        };
        access.require_on_queue(Right::Configure, &name, &cx.work)?;
        let resource = vhost.queue(&name);
        let spec = QueueSpec::new(
            declare.durable,
            declare.auto_delete,
            declare.exclusive.then_some(access.connection),
            declare.arguments.clone(),
            vhost.default_queue_type.as_deref(),
        );
        if let Some(key) = self.find_queue(access, &name)? {
            spec.check_same(resource, &self.queues[key].spec)?;
            return Ok(key);
        }
        arguments::check_queue(resource, &spec)?;
        self.allow_queue(vhost, &name, &spec, cx)?;
        let exchange = spec.arguments.get("x-dead-letter-exchange");
        if let Some(exchange) = exchange.and_then(|name| name.as_str()) {
            access.require_on_queue(Right::Read, &name, &cx.work)?;
            access.require_on_exchange(Right::Write, exchange, &cx.work)?;
        }
        Ok(self.create_queue(access.vhost(), name, spec, cx))
    }

    /// Adds a queue that has been checked, and records it if it is to be stored.
    pub(super) fn create_queue(
        &mut self,
        vhost: VhostKey,
        name: Arc<str>,
        spec: QueueSpec,
        cx: &mut Context,
    ) -> QueueKey {
        let key = self.add_queue(vhost, name, self.next_queue, spec);
        self.next_queue += 1;
        self.queue_churn.created += 1;
        if let Some(id) = self.queues[key].durable_id() {
            let queue = self.queue_definition(key);
            let label = store_label(&queue.vhost, &queue.name);
            cx.batcher.commit.create_queue(id, &label);
            self.queues[key].declared = cx.record(Change::AddQueue(id.number(), queue));
        }
        self.actions.push(Action::StartQueue(key));
        self.apply_queue_policy(key, &cx.work);
        key
    }

    pub(super) fn add_queue(
        &mut self,
        vhost: VhostKey,
        name: Arc<str>,
        number: u64,
        spec: QueueSpec,
    ) -> QueueKey {
        let key = self.queues.insert(DeclaredQueue {
            vhost,
            name: name.clone(),
            number,
            spec,
            policy: None,
            operator_policy: None,
            declared: BatchId::default(),
            bindings: Bindings::new(),
            deleting: false,
            visited: 0,
        });
        let vhost = &mut self.vhosts[vhost];
        if name.starts_with(DELAY_QUEUE_PREFIX) {
            vhost.delay_queues.insert(name, key);
        } else {
            vhost.queues.insert(name.as_bytes().into(), key);
        }
        self.routes_changed = true;
        key
    }

    /// The first half of a deletion: the queue loses its name and its bindings. It stays in the catalog.
    pub(crate) fn delete_queue(&mut self, key: QueueKey, cx: &mut Context) {
        let queue = &mut self.queues[key];
        queue.deleting = true;
        let vhost = &mut self.vhosts[queue.vhost];
        vhost.queues.remove(queue.name.as_bytes());
        vhost.delay_queues.remove(&queue.name);
        vhost.deleting.insert(queue.name.clone(), key);
        let bindings = std::mem::take(&mut queue.bindings);
        self.drop_bindings(bindings, cx);
        self.routes_changed = true;
    }

    /// The second half: frees the queue's key and name, and records its removal. Leaves no [`Action`].
    pub(crate) fn free_queue(&mut self, key: QueueKey, cx: &mut Context) {
        let Some(queue) = self.queues.remove(key) else {
            return;
        };
        self.queue_churn.deleted += 1;
        self.vhosts[queue.vhost].deleting.remove(&queue.name);
        if let Some(id) = queue.durable_id() {
            cx.batcher.commit.drop_queue(id);
            cx.record(Change::RemoveQueue(queue.number));
        }
    }
}
