//! Users, and what their tags allow.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::Change;
use crate::core::api::{BrokerError, Result, check_name};
use crate::core::definitions::Definitions;
use crate::core::step::Context;
use crate::definitions::{Password, UserDefinition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// May use the HTTP API for the virtual hosts that it has permissions in.
    Management,
    /// May also set policies there.
    Policymaker,
    /// May see every virtual host and connection, and the broker's metrics.
    Monitoring,
    Administrator,
    /// May publish under any `user_id`.
    Impersonator,
}

impl Role {
    fn tags(self) -> &'static [&'static str] {
        match self {
            Self::Management => &["management", "policymaker", "monitoring", "administrator"],
            Self::Policymaker => &["policymaker", "administrator"],
            Self::Monitoring => &["monitoring", "administrator"],
            Self::Administrator => &["administrator"],
            Self::Impersonator => &["impersonator"],
        }
    }

    pub(crate) fn is_held_by(self, user: &UserDefinition) -> bool {
        user.tags
            .iter()
            .any(|tag| self.tags().contains(&tag.as_str()))
    }

    /// The error for a user who lacks this role.
    pub(crate) fn lacked_by(self, user: &str) -> BrokerError {
        let tag = self.tags()[0];
        BrokerError::access(format_args!("user '{user}' does not have the {tag} tag"))
    }
}

pub(super) fn check_user(user: &UserDefinition) -> Result {
    check_name("a user", &user.name)?;
    user.password.check().map_err(|problem| {
        BrokerError::precondition(format_args!("user '{}': {problem}", user.name))
    })
}

impl Definitions {
    /// Adds an administrator with all permissions everywhere.
    pub(crate) fn add_administrator(
        &mut self,
        name: &str,
        password: Password,
        cx: &mut Context,
    ) -> Result {
        let user = UserDefinition {
            name: name.into(),
            password,
            tags: vec!["administrator".to_owned()],
        };
        self.put_user(user, cx)?;
        for vhost in self.vhost_names.keys().cloned().collect::<Vec<_>>() {
            self.permit_everything(name.into(), vhost, cx)?;
        }
        Ok(())
    }

    pub(crate) fn users(&self) -> &BTreeMap<Arc<str>, UserDefinition> {
        &self.users
    }

    pub(crate) fn user(&self, name: &str) -> Option<&UserDefinition> {
        self.users.get(name)
    }

    pub(crate) fn has_role(&self, user: &str, role: Role) -> bool {
        self.user(user).is_some_and(|user| role.is_held_by(user))
    }

    pub(crate) fn require_role(&self, user: &str, role: Role) -> Result {
        self.has_role(user, role)
            .then_some(())
            .ok_or_else(|| role.lacked_by(user))
    }

    /// Adds or replaces a user. The user's connections stay open.
    pub(crate) fn put_user(&mut self, user: UserDefinition, cx: &mut Context) -> Result {
        check_user(&user)?;
        self.users.insert(user.name.clone(), user.clone());
        cx.record(Change::PutUser(user));
        Ok(())
    }

    /// The caller must close the user's connections.
    pub(crate) fn delete_user(&mut self, name: &str, cx: &mut Context) -> Result {
        let (name, _) = self
            .users
            .remove_entry(name)
            .ok_or_else(|| BrokerError::not_found(format_args!("user '{name}'")))?;
        for vhost in self.vhosts.values_mut() {
            vhost.permissions.remove(&name);
        }
        cx.record(Change::RemoveUser(name));
        Ok(())
    }
}
