//! Logs who has removed messages, or has changed who may do what.

use std::sync::Arc;

use super::Administration;
use crate::core::api::Identity;
use crate::definitions::{Component, ParameterDefinition, Shovel, table};

/// Logs a line that names its author. It has no span, since a step may run in any connection's task.
macro_rules! audit {
    ($by:expr, $($line:tt)*) => {{
        let by: &crate::core::api::Identity = &$by;
        tracing::info!(parent: None, user = &*by.user, host = %by.host, client = &*by.client, $($line)*)
    }};
}
pub(super) use audit;

impl Administration<'_> {
    /// Logs the request when it is called, which is once the request has succeeded.
    pub(super) fn to_audit(&self, by: Arc<Identity>) -> Box<dyn FnOnce() + Send> {
        macro_rules! entry {
            ($message:literal $(, $field:ident = $value:expr)*) => {{
                $(let $field = $value.to_string();)*
                Box::new(move || audit!(by, $($field,)* $message))
            }};
        }
        match self {
            Self::PutVhost(vhost) => entry!("set a virtual host", vhost = vhost.name),
            Self::DeleteVhost(name) => entry!("deleted a virtual host", vhost = name),
            Self::PutUser(user) => {
                entry!("set a user", name = user.name, tags = user.tags.join(","))
            }
            Self::DeleteUser(name) => entry!("deleted a user", name = name),
            Self::PutPermission(permission) => {
                let it = &permission.definition;
                entry!(
                    "set permissions",
                    vhost = it.vhost,
                    name = it.user,
                    configure = it.configure,
                    write = it.write,
                    read = it.read
                )
            }
            Self::DeletePermission { vhost, user } => {
                entry!("deleted permissions", vhost = vhost, name = user)
            }
            Self::PutPolicy(policy) => {
                let it = &policy.definition;
                let definition = table::to_json(&it.definition);
                entry!(
                    "set a policy",
                    vhost = it.vhost,
                    policy = it.name,
                    pattern = it.pattern,
                    definition = definition
                )
            }
            Self::DeletePolicy { vhost, name } => {
                entry!("deleted a policy", vhost = vhost, policy = name)
            }
            Self::PutParameter(parameter) => {
                let ParameterDefinition { key, value } = parameter.definition.clone();
                let value = if key.component == Component::Shovel {
                    Shovel::without_secrets(value)
                } else {
                    value
                };
                entry!("set a parameter", parameter = key, value = value)
            }
            Self::DeleteParameter(key) => entry!("deleted a parameter", parameter = key),
            Self::Import(import) => {
                let items = import.items();
                Box::new(move || {
                    _ = items.inspect(|items| audit!(by, items, "imported definitions"))
                })
            }
            Self::CloseConnection { name, reason } => {
                entry!("closed a connection", connection = name, reason = reason)
            }
        }
    }
}
