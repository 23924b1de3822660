//! Policies: arguments that an operator gives to all queues or exchanges whose names match, also to
//! those that exist already. The matching policy of the highest priority applies.
//!
//! Operator policies are a second set, for queues. They limit what the others can allow.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use mq_proto::amqp::{Table, Value};

use crate::catalog::Change;
use crate::core::api::{
    BrokerError, ExchangeKey, QueueKey, Resource, Result, VhostKey, check_name, ensure,
};
use crate::core::definitions::{Action, DELAY_QUEUE_PREFIX, Definitions, Pattern, arguments};
use crate::core::routing::Destination;
use crate::core::step::{Context, Work};
use crate::definitions::{Component, ParameterKey, PolicyDefinition, is_lower_limit};

/// The limit on the NFA states of all policies in one virtual host. A declare may have to try them all.
const MAX_STATES: usize = 20_000;

/// The work of giving a queue another policy, and of running the queue at the end of the step.
const CHANGE_WORK: u64 = 30;

/// If both the queue and its policy set one of these, the lower value wins.
const LOWER_WINS: &[&str] = &[
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "consumer-timeout",
    "delayed-retry-min",
    "delayed-retry-max",
    "delayed-retry-multiplier",
];

/// If both the queue and its policy set one of these, the queue's argument wins.
const OWN_WINS: &[&str] = &[
    "overflow",
    "deduplication-window",
    "delayed-retry-type",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
];

/// Beside those without effect, an operator policy has only these keys.
const OF_OPERATORS: &[&str] = &[
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "overflow",
];

const ALTERNATE: &str = "alternate-exchange";

/// These place, mirror or cache queues. They are accepted and ignored, since no client can see their effect.
const WITHOUT_EFFECT: [&str; 7] = [
    "queue-mode",
    "queue-version",
    "queue-leader-locator",
    "queue-master-locator",
    "target-group-size",
    "max-in-memory-length",
    "max-in-memory-bytes",
];

fn is_without_effect(key: &str) -> bool {
    WITHOUT_EFFECT.contains(&key) || key.starts_with("ha-")
}

const SCOPES: &[&str] = &[
    "all",
    "exchanges",
    "queues",
    "classic_queues",
    "quorum_queues",
    "streams",
];

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub definition: Arc<PolicyDefinition>,
    pattern: Pattern,
    /// The policy's keys for queues, renamed to the queue arguments that they stand for.
    arguments: Table,
}

impl Policy {
    /// For a policy from the catalog.
    pub(crate) fn new(definition: PolicyDefinition) -> Result<Self> {
        Self::compile(definition, Pattern::stored)
    }

    /// For a policy from a client.
    pub(crate) fn requested(definition: PolicyDefinition) -> Result<Self> {
        arguments::check_size(&definition.definition)?;
        Self::compile(definition, Pattern::new)
    }

    pub(super) fn of_operator(definition: PolicyDefinition) -> Result<Self> {
        let is_allowed = |key: &str| OF_OPERATORS.contains(&key) || is_without_effect(key);
        let keys = definition
            .definition
            .iter()
            .map(|(key, _)| String::from_utf8_lossy(key));
        for key in keys {
            ensure(
                is_allowed(&key),
                format_args!("an operator policy cannot set '{key}'"),
            )?;
        }
        Self::requested(definition)
    }

    fn compile(definition: PolicyDefinition, pattern: fn(&str) -> Result<Pattern>) -> Result<Self> {
        check_name("a policy", &definition.name)?;
        let resource = Resource::new("policy", &definition.name, &definition.vhost);
        if !SCOPES.contains(&definition.apply_to.as_str()) {
            return Err(BrokerError::precondition(format_args!(
                "{resource}: apply-to must be one of {}",
                SCOPES.join(", ")
            )));
        }
        let reason = format_args!("{resource}: the definition is empty");
        ensure(!definition.definition.is_empty(), reason)?;
        let mut for_queues = Table::new();
        let mut unsupported = Vec::new();
        for (key, value) in definition.definition.iter() {
            match &*String::from_utf8_lossy(key) {
                key if LOWER_WINS.contains(&key) || OWN_WINS.contains(&key) => {
                    _ = for_queues.insert(format!("x-{key}"), value.clone())
                }
                key if key == ALTERNATE || is_without_effect(key) => {}
                key => unsupported.push(format!("'{key}'")),
            }
        }
        if !unsupported.is_empty() {
            return Err(BrokerError::precondition(format_args!(
                "{resource}: not supported: {}",
                unsupported.join(", ")
            )));
        }
        arguments::check_policy(resource, &for_queues, &definition.definition)?;
        Ok(Self {
            pattern: pattern(&definition.pattern)?,
            arguments: for_queues,
            definition: definition.into(),
        })
    }

    fn merged_with(&self, own: &Table) -> Table {
        let mut merged = own.clone();
        for (name, value) in self.arguments.iter() {
            let lower_wins = LOWER_WINS.iter().any(|key| key.as_bytes() == &name[2..]);
            let overrides = |own| lower_wins && is_lower_limit(value, own);
            if own.get(name).is_none_or(overrides) {
                merged.insert(name, value.clone());
            }
        }
        merged
    }
}

/// Policies that have been put or deleted, and are yet to be applied to existing queues and exchanges.
/// What is declared meanwhile gets the right policy by itself.
pub(crate) struct PolicyChange {
    pub policies: Vec<Policy>,
    /// Each must be passed to [`Definitions::reapply_policies`].
    pub targets: Vec<Destination>,
}

impl Definitions {
    /// Fails if adding or replacing these would take a virtual host's policies past their limit.
    pub(crate) fn allow_policies(&self, vhost: &str, added: &[Policy], work: &Work) -> Result {
        let existing = self.require_vhost(vhost).into_iter();
        let existing = existing.flat_map(|key| self.vhosts[key].policies.values());
        Self::allow_states(vhost, existing, added, work)
    }

    pub(super) fn allow_states<'a>(
        vhost: &str,
        existing: impl Iterator<Item = &'a Policy>,
        added: &[Policy],
        work: &Work,
    ) -> Result {
        let states = |policy: &Policy| (policy.definition.name.clone(), policy.pattern.states());
        let mut by_name: BTreeMap<_, _> = existing.map(states).collect();
        work.add(2 * (by_name.len() + added.len()) as u64);
        let before: usize = by_name.values().sum();
        by_name.extend(added.iter().map(states));
        if by_name.values().sum::<usize>() <= MAX_STATES.max(before) {
            return Ok(());
        }
        Err(BrokerError::precondition(format_args!(
            "the patterns of the policies in vhost '{vhost}' need over {MAX_STATES} states together"
        )))
    }

    pub(crate) fn put_policies(
        &mut self,
        vhost: &str,
        policies: Vec<Policy>,
        cx: &mut Context,
    ) -> Result<PolicyChange> {
        let vhost = self.require_vhost(vhost)?;
        for policy in &policies {
            cx.record(Change::PutPolicy(policy.definition.clone()));
            let name = policy.definition.name.clone();
            self.vhosts[vhost].policies.insert(name, policy.clone());
        }
        Ok(self.policy_change(vhost, policies, &cx.work))
    }

    pub(crate) fn delete_policy(
        &mut self,
        vhost_name: &str,
        name: &str,
        cx: &mut Context,
    ) -> Result<PolicyChange> {
        let vhost = self.require_vhost(vhost_name)?;
        let removed = self.vhosts[vhost].policies.remove_entry(name);
        let missing = || BrokerError::not_found(Resource::new("policy", name, vhost_name));
        let (name, policy) = removed.ok_or_else(missing)?;
        cx.record(Change::RemovePolicy {
            vhost: vhost_name.into(),
            name,
        });
        Ok(self.policy_change(vhost, vec![policy], &cx.work))
    }

    pub(super) fn operator_policies(&self, vhost: &str) -> impl Iterator<Item = &Policy> {
        let parameters = self.parameters_of(Component::OperatorPolicy, vhost, "");
        parameters.filter_map(|parameter| parameter.as_policy())
    }

    /// With no `policies`, all are tried again.
    pub(crate) fn policy_change(
        &self,
        vhost: VhostKey,
        policies: Vec<Policy>,
        work: &Work,
    ) -> PolicyChange {
        let vhost = &self.vhosts[vhost];
        let queues = vhost.queues.values().copied().map(Destination::Queue);
        let exchanges = vhost.exchanges.values().copied().map(Destination::Exchange);
        let mut targets: Vec<_> = queues.chain(exchanges).collect();
        // This is their order in memory, and the same on every run of the simulator.
        targets.sort_unstable();
        work.add(targets.len() as u64 / 10);
        PolicyChange { policies, targets }
    }

    /// Gives a queue or an exchange, if it still exists, the policy that applies after a change.
    pub(crate) fn reapply_policies(
        &mut self,
        target: Destination,
        changed: &[Policy],
        work: &Work,
    ) {
        let current = match target {
            _ if !self.exists(target) => return,
            Destination::Queue(key) => &self.queues[key].policy,
            Destination::Exchange(key) => &self.exchanges[key].policy,
        };
        // Trying the one changed pattern usually saves trying all.
        if let [policy] = changed
            && current
                .as_ref()
                .is_none_or(|current| current.name != policy.definition.name)
            && !policy.pattern.matches(self.name_of(target), work)
        {
            return;
        }
        match target {
            Destination::Queue(key) => self.apply_queue_policy(key, work),
            Destination::Exchange(key) => self.apply_exchange_policy(key, work),
        }
    }

    /// A queue's arguments, with those that its policy adds or lowers.
    pub(crate) fn effective_arguments(&self, key: QueueKey) -> Cow<'_, Table> {
        let queue = &self.queues[key];
        let vhost = &self.vhosts[queue.vhost];
        let of_operator = queue.operator_policy.as_ref().and_then(|one| {
            let key = ParameterKey::new(Component::OperatorPolicy, [&vhost.name, "", &one.name]);
            self.parameter(&key)?.as_policy()
        });
        let ordinary = queue
            .policy
            .as_ref()
            .and_then(|one| vhost.policies.get(&one.name));
        // Where no value is the lower one, the first wins.
        let policies = of_operator.into_iter().chain(ordinary);
        policies.fold(Cow::Borrowed(&queue.spec.arguments), |arguments, policy| {
            Cow::Owned(policy.merged_with(&arguments))
        })
    }

    pub(super) fn apply_queue_policy(&mut self, key: QueueKey, work: &Work) {
        let queue = &self.queues[key];
        if queue.name.starts_with(DELAY_QUEUE_PREFIX) {
            return;
        }
        let scope = if queue.spec.is_quorum() {
            "quorum_queues"
        } else {
            "classic_queues"
        };
        let (vhost, scopes) = (&self.vhosts[queue.vhost], ["all", "queues", scope]);
        let policy = best(vhost.policies.values(), &queue.name, &scopes, work);
        let operator_policy = best(
            self.operator_policies(&vhost.name),
            &queue.name,
            &scopes,
            work,
        );
        let address = |policy: &Option<_>| policy.as_ref().map(Arc::as_ptr);
        if [&policy, &operator_policy].map(address)
            != [&queue.policy, &queue.operator_policy].map(address)
        {
            work.add(CHANGE_WORK + arguments::work(&queue.spec.arguments));
            self.queues[key].policy = policy;
            self.queues[key].operator_policy = operator_policy;
            self.actions.push(Action::UpdateArguments(key));
            self.routes_changed = true;
        }
    }

    pub(super) fn apply_exchange_policy(&mut self, key: ExchangeKey, work: &Work) {
        let exchange = &self.exchanges[key];
        let policies = self.vhosts[exchange.vhost].policies.values();
        let policy = best(policies, &exchange.name, &["all", "exchanges"], work);
        work.add(exchange.spec.arguments.len() as u64 / 16);
        let own = exchange.spec.arguments.get(ALTERNATE);
        let alternate = own.or_else(|| policy.as_ref()?.definition.get(ALTERNATE));
        let alternate = alternate.and_then(Value::as_bytes).map(Box::from);
        let exchange = &mut self.exchanges[key];
        (exchange.alternate, exchange.policy) = (alternate, policy);
        self.routes_changed = true;
    }
}

/// The matching policy of the highest priority.
fn best<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    name: &str,
    scopes: &[&str],
    work: &Work,
) -> Option<Arc<PolicyDefinition>> {
    let matching = policies.filter(|policy| {
        work.add(1);
        scopes.contains(&policy.definition.apply_to.as_str()) && policy.pattern.matches(name, work)
    });
    let policy = matching.min_by_key(|policy| Reverse(policy.definition.priority))?;
    Some(policy.definition.clone())
}
