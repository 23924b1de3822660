//! What a user may do in a virtual host: RabbitMQ's configure, write and read permissions.

use std::sync::Arc;

use serde_json::Value;

use crate::catalog::Change;
use crate::core::api::{BrokerError, Result, VhostKey};
use crate::core::definitions::{Definitions, Pattern, Vhost};
use crate::core::step::{Context, Work};
use crate::definitions::{Grant, ParameterKey, PermissionDefinition, Principal, Right};

#[derive(Debug)]
pub(crate) struct Permission {
    pub definition: PermissionDefinition,
    /// By [`Right`].
    patterns: [Pattern; 3],
}

impl Permission {
    /// For permissions from the catalog, or that the broker grants by itself.
    pub(crate) fn new(definition: PermissionDefinition) -> Result<Self> {
        Self::compile(definition, Pattern::stored)
    }

    /// For permissions from a client.
    pub(crate) fn requested(definition: PermissionDefinition) -> Result<Self> {
        Self::compile(definition, Pattern::new)
    }

    fn compile(
        definition: PermissionDefinition,
        pattern: fn(&str) -> Result<Pattern>,
    ) -> Result<Self> {
        let pattern = |text| pattern(or_nothing(text));
        Ok(Self {
            patterns: [
                pattern(&definition.configure)?,
                pattern(&definition.write)?,
                pattern(&definition.read)?,
            ],
            definition,
        })
    }

    pub(super) fn allows(&self, right: Right, name: &str, work: &Work) -> bool {
        self.patterns[right as usize].matches(name, work)
    }
}

/// An empty pattern allows nothing.
fn or_nothing(pattern: &str) -> &str {
    if pattern.is_empty() { "^$" } else { pattern }
}

/// The routing keys that a user may publish to a topic exchange, and the keys that the user may bind from it.
#[derive(Debug)]
pub(super) struct TopicPermission {
    write: Pattern,
    read: Pattern,
}

impl TopicPermission {
    pub(super) fn new(key: &ParameterKey, value: &Value) -> Result<Self> {
        let pattern = |right: Right| {
            let name = right.name();
            let text = value[name].as_str();
            let text = text.ok_or_else(|| {
                BrokerError::precondition(format_args!("{name} must be a string"))
            })?;
            let user = regex_syntax::escape(&key.user);
            let vhost = regex_syntax::escape(&key.vhost);
            // An escaped name has no brace without a backslash, so it holds no further variable.
            Pattern::new(
                &or_nothing(text)
                    .replace("{username}", &user)
                    .replace("{vhost}", &vhost),
            )
        };
        Ok(Self {
            write: pattern(Right::Write)?,
            read: pattern(Right::Read)?,
        })
    }

    pub(super) fn allows(&self, right: Right, key: &str, work: &Work) -> bool {
        let pattern = if right == Right::Write {
            &self.write
        } else {
            &self.read
        };
        pattern.matches(key, work)
    }
}

/// Where a user's rights in a virtual host come from.
#[derive(Clone)]
pub(crate) enum Authority {
    Stored(Arc<Permission>),
    Granted(Arc<Grant>),
}

impl Vhost {
    /// `None` if the user may not enter.
    pub(crate) fn authority_of(&self, user: Principal<'_>) -> Option<Authority> {
        match user.grant {
            Some(grant) => grant
                .reaches(&self.name, None)
                .then(|| Authority::Granted(grant.clone())),
            None => self
                .permissions
                .get(user.name)
                .cloned()
                .map(Authority::Stored),
        }
    }

    /// Whether the user may declare anything.
    pub(crate) fn is_configurable_by(&self, user: Principal<'_>) -> bool {
        match self.authority_of(user) {
            Some(Authority::Stored(permission)) => {
                or_nothing(&permission.definition.configure) != "^$"
            }
            Some(Authority::Granted(grant)) => grant.reaches(&self.name, Some(Right::Configure)),
            None => false,
        }
    }
}

impl Definitions {
    /// Fails unless the virtual host exists, and the user has permissions in it.
    pub(crate) fn require_permission(
        &self,
        user: Principal<'_>,
        vhost: &str,
    ) -> Result<(VhostKey, Authority)> {
        let key = self.find_vhost(vhost)?;
        let authority = self.vhosts[key].authority_of(user).ok_or_else(|| {
            BrokerError::not_allowed(format_args!(
                "access to vhost '{vhost}' refused for user '{}'",
                user.name
            ))
        })?;
        Ok((key, authority))
    }

    /// Gives a user who has no channel in a virtual host all permissions there.
    pub(super) fn permit_everything(
        &mut self,
        user: Arc<str>,
        vhost: Arc<str>,
        cx: &mut Context,
    ) -> Result {
        let permission = Permission::new(PermissionDefinition::everything(user, vhost))?;
        self.put_permission(permission.into(), cx).map(drop)
    }

    /// The caller must refresh the `Access` of the user's channels in the virtual host that is returned.
    pub(crate) fn put_permission(
        &mut self,
        permission: Arc<Permission>,
        cx: &mut Context,
    ) -> Result<VhostKey> {
        let user = permission.definition.user.clone();
        let vhost = self.require_vhost(&permission.definition.vhost)?;
        self.require_user(&user)?;
        cx.record(Change::PutPermission(permission.definition.clone()));
        self.vhosts[vhost].permissions.insert(user, permission);
        Ok(vhost)
    }

    /// The caller must close the user's channels in the virtual host that is returned.
    pub(crate) fn delete_permission(
        &mut self,
        user: &str,
        vhost: &str,
        cx: &mut Context,
    ) -> Result<VhostKey> {
        let key = self.require_vhost(vhost)?;
        let removed = self.vhosts[key].permissions.remove_entry(user);
        let (user, _) = removed.ok_or_else(|| {
            BrokerError::not_found(format_args!(
                "permissions of user '{user}' in vhost '{vhost}'"
            ))
        })?;
        let vhost = vhost.into();
        cx.record(Change::RemovePermission { vhost, user });
        Ok(key)
    }
}
