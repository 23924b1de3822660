//! Checks and keeps the parameters: limits, topic permissions, operator policies, shovels and descriptions.

use std::ops::Bound;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::catalog::Change;
use crate::core::api::{BrokerError, Result, check_name, ensure};
use crate::core::definitions::permission::TopicPermission;
use crate::core::definitions::{Definitions, Policy};
use crate::core::step::Context;
use crate::definitions::{Component, ParameterDefinition, ParameterKey, Shovel};

const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_SHOVELS: usize = 1000;

pub(crate) const MAX_CONNECTIONS: &str = "max-connections";
pub(crate) const MAX_CHANNELS: &str = "max-channels";
pub(super) const MAX_QUEUES: &str = "max-queues";
pub(crate) const MAX_STORED_BYTES: &str = "max-stored-bytes";

#[derive(Debug)]
pub(crate) struct Parameter {
    pub definition: ParameterDefinition,
    compiled: Compiled,
}

#[derive(Debug)]
enum Compiled {
    Nothing,
    Policy(Policy),
    Topics(TopicPermission),
}

impl Parameter {
    /// Compiling its patterns can take long.
    pub(crate) fn new(definition: ParameterDefinition) -> Result<Arc<Self>> {
        let key = &definition.key;
        let compiled = compile(&definition)
            .map_err(|error| BrokerError::precondition(format_args!("{key}: {}", error.reason)))?;
        Ok(Arc::new(Self {
            definition,
            compiled,
        }))
    }

    pub(super) fn as_policy(&self) -> Option<&Policy> {
        match &self.compiled {
            Compiled::Policy(policy) => Some(policy),
            _ => None,
        }
    }

    pub(super) fn as_topic_permission(&self) -> Option<&TopicPermission> {
        match &self.compiled {
            Compiled::Topics(permission) => Some(permission),
            _ => None,
        }
    }
}

fn compile(ParameterDefinition { key, value }: &ParameterDefinition) -> Result<Compiled> {
    let reason = format_args!("its value is over {MAX_VALUE_BYTES} bytes");
    ensure(value.to_string().len() <= MAX_VALUE_BYTES, reason)?;
    let (has_vhost, has_user) = match key.component {
        Component::Global => (false, false),
        Component::UserLimit => (false, true),
        Component::TopicPermission => (true, true),
        _ => (true, false),
    };
    ensure(has_vhost != key.vhost.is_empty(), "it needs a vhost")?;
    ensure(has_user != key.user.is_empty(), "it needs a user")?;
    if key.component != Component::VhostMetadata {
        check_name("a parameter", &key.name)?;
    }
    let limit = |names: &[&str]| {
        let reason = format_args!("the limits are {}", names.join(", "));
        ensure(names.contains(&&*key.name), reason)?;
        ensure(value.is_i64(), "expected an integer")
    };
    match key.component {
        Component::Global | Component::VhostMetadata => {}
        Component::VhostLimit => limit(&[MAX_CONNECTIONS, MAX_QUEUES, MAX_STORED_BYTES])?,
        Component::UserLimit => limit(&[MAX_CONNECTIONS, MAX_CHANNELS])?,
        Component::Shovel => _ = Shovel::parse(value).map_err(BrokerError::precondition)?,
        Component::TopicPermission => {
            return TopicPermission::new(key, value).map(Compiled::Topics);
        }
        Component::OperatorPolicy => {
            let mut fields = value.as_object().cloned().unwrap_or_default();
            fields.insert("vhost".to_owned(), (*key.vhost).into());
            fields.insert("name".to_owned(), (*key.name).into());
            let policy = Deserialize::deserialize(Value::Object(fields));
            return Policy::of_operator(policy.map_err(BrokerError::precondition)?)
                .map(Compiled::Policy);
        }
    }
    Ok(Compiled::Nothing)
}

impl Definitions {
    pub(crate) fn parameter(&self, key: &ParameterKey) -> Option<&Arc<Parameter>> {
        self.parameters.get(key)
    }

    /// In the order of their keys.
    pub(crate) fn parameters_from(
        &self,
        first: Bound<ParameterKey>,
    ) -> impl Iterator<Item = &Arc<Parameter>> {
        self.parameters
            .range((first, Bound::Unbounded))
            .map(|(_, parameter)| parameter)
    }

    /// An empty `vhost` or `user` stands for any.
    pub(crate) fn parameters_of(
        &self,
        component: Component,
        vhost: &str,
        user: &str,
    ) -> impl Iterator<Item = &Arc<Parameter>> {
        let first = ParameterKey::new(component, [vhost, user, ""]);
        self.parameters_from(Bound::Included(first))
            .take_while(move |parameter| {
                let key = &parameter.definition.key;
                key.component == component
                    && [(vhost, &key.vhost), (user, &key.user)]
                        .iter()
                        .all(|(wanted, own)| wanted.is_empty() || **wanted == ***own)
            })
    }

    pub(crate) fn vhost_limit(&self, vhost: &str, name: &str) -> Option<u64> {
        self.limit(Component::VhostLimit, [vhost, "", name])
    }

    pub(crate) fn user_limit(&self, user: &str, name: &str) -> Option<u64> {
        self.limit(Component::UserLimit, ["", user, name])
    }

    /// A negative value stands for no limit.
    fn limit(&self, component: Component, names: [&str; 3]) -> Option<u64> {
        self.parameter(&ParameterKey::new(component, names))?
            .definition
            .value
            .as_u64()
    }

    pub(crate) fn allow_vhost_deletion(&self, vhost: &str) -> Result {
        let metadata = self.parameter(&ParameterKey::new(
            Component::VhostMetadata,
            [vhost, "", ""],
        ));
        let is_protected =
            metadata.is_some_and(|one| one.definition.value["protected_from_deletion"] == true);
        ensure(
            !is_protected,
            format_args!("vhost '{vhost}' is protected from deletion"),
        )
    }

    /// Fails if a parameter would be one too many.
    pub(super) fn allow_parameter(&self, parameter: &Parameter, cx: &Context) -> Result {
        let key = &parameter.definition.key;
        if let Some(policy) = parameter.as_policy() {
            let existing = self.operator_policies(&key.vhost);
            return Self::allow_states(
                &key.vhost,
                existing,
                std::slice::from_ref(policy),
                &cx.work,
            );
        }
        let is_new_shovel = key.component == Component::Shovel && self.parameter(key).is_none();
        let is_allowed =
            !is_new_shovel || self.parameters_of(Component::Shovel, "", "").count() < MAX_SHOVELS;
        ensure(
            is_allowed,
            format_args!("the limit of {MAX_SHOVELS} shovels is reached"),
        )
    }

    /// The caller must carry the change to the queues and channels that it concerns.
    pub(crate) fn put_parameter(&mut self, parameter: Arc<Parameter>, cx: &mut Context) -> Result {
        let key = &parameter.definition.key;
        if !key.vhost.is_empty() {
            self.require_vhost(&key.vhost)?;
        }
        if !key.user.is_empty() {
            self.require_user(&key.user)?;
        }
        self.allow_parameter(&parameter, cx)?;
        cx.record(Change::PutParameter(parameter.definition.clone()));
        self.set_parameter(key.clone(), Some(parameter));
        Ok(())
    }

    /// The same holds as for [`put_parameter`](Self::put_parameter).
    pub(crate) fn delete_parameter(&mut self, key: &ParameterKey, cx: &mut Context) -> Result {
        self.parameter(key).ok_or_else(|| {
            BrokerError::new(
                mq_proto::amqp::ReplyCode::NotFound,
                format_args!("{key} is not set"),
            )
        })?;
        cx.record(Change::RemoveParameter(key.clone()));
        self.set_parameter(key.clone(), None);
        Ok(())
    }

    pub(super) fn set_parameter(&mut self, key: ParameterKey, parameter: Option<Arc<Parameter>>) {
        let vhost = key.vhost.clone();
        self.shovels_changed |= key.component == Component::Shovel;
        match parameter {
            Some(parameter) => self.parameters.insert(key, parameter),
            None => self.parameters.remove(&key),
        };
        if let Ok(key) = self.require_vhost(&vhost) {
            self.vhosts[key].max_stored_bytes = self.vhost_limit(&vhost, MAX_STORED_BYTES);
        }
    }

    /// Whether a shovel has come, changed or gone since the last call.
    #[inline]
    pub(crate) fn take_shovels_changed(&mut self) -> bool {
        std::mem::take(&mut self.shovels_changed)
    }
}
