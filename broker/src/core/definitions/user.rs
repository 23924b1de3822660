//! Users, and what their tags allow.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::Change;
use crate::core::api::{BrokerError, Result, check_name, ensure};
use crate::core::definitions::Definitions;
use crate::core::step::Context;
use crate::definitions::{Password, Principal, UserDefinition};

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
        self.is_among(&user.tags)
    }

    fn is_among(self, tags: &[String]) -> bool {
        tags.iter().any(|tag| self.tags().contains(&tag.as_str()))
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
        self.put_user(UserDefinition::new(name, password, ["administrator"]), cx)?;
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

    pub(super) fn require_user(&self, name: &str) -> Result<&UserDefinition> {
        self.user(name)
            .ok_or_else(|| BrokerError::not_found(format_args!("user '{name}'")))
    }

    /// Fails if `name` is an administrator, and `stays` holds for no other.
    pub(crate) fn allow_demotion(&self, name: &str, stays: impl Fn(&str) -> bool) -> Result {
        let is_other = |user: &UserDefinition| {
            *user.name != *name && Role::Administrator.is_held_by(user) && stays(&user.name)
        };
        ensure(
            !self.has_role(name.into(), Role::Administrator) || self.users.values().any(is_other),
            format_args!(
                "user '{name}' is the last administrator, and must keep that tag; add another administrator first"
            ),
        )
    }

    pub(crate) fn has_role(&self, user: Principal<'_>, role: Role) -> bool {
        match user.grant {
            Some(grant) => role.is_among(grant.tags()),
            None => self
                .user(user.name)
                .is_some_and(|user| role.is_held_by(user)),
        }
    }

    pub(crate) fn require_role(&self, user: Principal<'_>, role: Role) -> Result {
        self.has_role(user, role)
            .then_some(())
            .ok_or_else(|| role.lacked_by(user.name))
    }

    /// Adds or replaces a user. The user's connections stay open.
    pub(crate) fn put_user(&mut self, user: UserDefinition, cx: &mut Context) -> Result {
        check_user(&user)?;
        if !Role::Administrator.is_held_by(&user) {
            self.allow_demotion(&user.name, |_| true)?;
        }
        self.users.insert(user.name.clone(), user.clone());
        cx.record(Change::PutUser(user));
        Ok(())
    }

    /// The caller must close the user's connections.
    pub(crate) fn delete_user(&mut self, name: &str, cx: &mut Context) -> Result {
        let name = self.require_user(name)?.name.clone();
        self.users.remove(&name);
        self.parameters.retain(|key, _| key.user != name);
        for vhost in self.vhosts.values_mut() {
            vhost.permissions.remove(&name);
        }
        cx.record(Change::RemoveUser(name));
        Ok(())
    }
}
