//! The definitions: users, virtual hosts, permissions, policies, parameters, exchanges, bindings, and what
//! each queue was declared with. A change takes effect in memory at once, and is recorded in the open batch.
//!
//! This part knows nothing of messages in queues, or of connections. What a change means for those is
//! left as an [`Action`], which the caller takes and carries out before it does anything else.

mod access;
pub(crate) mod arguments;
mod binding;
mod exchange;
mod explain;
pub(crate) mod import;
mod load;
pub(crate) mod parameter;
mod pattern;
mod permission;
mod policy;
mod queue;
pub(crate) mod quota;
mod route;
mod user;
mod vhost;

use std::collections::{BTreeMap, btree_set};
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::SlotMap;

use crate::core::api::{ExchangeKey, QueueKey, VhostKey};
use crate::core::routing::{Binding, Destination};
use crate::definitions::{ParameterKey, UserDefinition};
use exchange::Exchange;
use queue::{DeclaredQueue, QueueChurn};
use quota::Quotas;

pub(crate) use crate::definitions::Right;
pub(crate) use access::Access;
pub(crate) use binding::{Bindings, SLICE_WORK};
pub(crate) use exchange::{BUILTIN, ExchangeSpec};
pub(crate) use explain::{Hop, Verdict};
pub(crate) use parameter::Parameter;
pub(crate) use pattern::Pattern;
pub(crate) use permission::Permission;
pub(crate) use policy::{Policy, PolicyChange};
pub(crate) use queue::{DELAY_QUEUE_PREFIX, QUEUE_WORK, QueueSpec, generated_name, store_label};
pub(crate) use route::{Origin, Route};
pub(crate) use user::Role;
pub(crate) use vhost::{REPLY_ADDRESS_PREFIX, Vhost};

/// Other parts get only shared references to its virtual hosts, exchanges and queues.
#[derive(Default)]
pub(crate) struct Definitions {
    users: BTreeMap<Arc<str>, UserDefinition>,
    vhost_names: HashMap<Arc<str>, VhostKey>,
    vhosts: SlotMap<VhostKey, Vhost>,
    exchanges: SlotMap<ExchangeKey, Exchange>,
    queues: SlotMap<QueueKey, DeclaredQueue>,
    parameters: BTreeMap<ParameterKey, Arc<Parameter>>,
    shovels_changed: bool,
    /// The number of the next queue, stored or not.
    next_queue: u64,
    queue_churn: QueueChurn,
    quotas: Quotas,
    /// The stale bindings: those of deleted queues and exchanges that are yet to be removed from their
    /// other ends. Routing and listings skip them. While there are any, a job is dropping them.
    stale: Vec<btree_set::IntoIter<Arc<Binding>>>,
    actions: Vec<Action>,
    routes_changed: bool,
    /// The epoch of the last routing.
    epoch: u64,
    /// Routing's stack, kept for its capacity.
    unvisited: Vec<Destination>,
}

/// What the rest of the core must do after a change to the definitions.
pub(crate) enum Action {
    /// Create the runtime state of a new queue, from the arguments that it was declared with.
    StartQueue(QueueKey),
    /// Apply the queue's [effective arguments](Definitions::effective_arguments): its policy has changed.
    UpdateArguments(QueueKey),
    /// Delete a delay queue, whose exchange has been deleted.
    DeleteQueue(QueueKey),
    /// An exchange has taken over a delay queue that already existed. If the exchange is new, the queue
    /// must release nothing until the exchange has a binding.
    AdoptDelayQueue {
        queue: QueueKey,
        awaits_binding: bool,
    },
    /// The exchange of this delay queue has a new binding.
    ResumeDelayQueue(QueueKey),
    /// Call [`Definitions::drop_stale_bindings`] in later steps, until none are left.
    DropStaleBindings,
    /// Free something large outside the core's lock.
    Discard(Box<dyn Send>),
}

impl Definitions {
    /// In the order in which they must be carried out.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether a queue, an exchange, a binding or a policy has come, changed or gone since the last call.
    pub(crate) fn take_routes_changed(&mut self) -> bool {
        std::mem::take(&mut self.routes_changed)
    }
}
