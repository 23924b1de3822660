//! The user and the virtual host that a broker gives itself when it lacks them.

use std::fmt;

use crate::core::{BrokerError, Core, Role};
use crate::definitions::Password;
use crate::login::GUEST;

/// What a broker creates at its start.
#[derive(Clone, Debug, Default)]
pub struct Bootstrap {
    /// Created if the broker has no administrator but `guest`.
    pub administrator: Option<Administrator>,
    /// The administrator is set at each start, with all permissions, even if there are others.
    pub resets_administrator: bool,
    /// Otherwise a broker that has no user, and is given no administrator, creates `guest`.
    pub omits_guest: bool,
    /// Created beside `/`, together with the first user.
    pub vhost: Option<String>,
}

/// The first administrator.
#[derive(Clone)]
pub struct Administrator {
    /// The user's name.
    pub name: String,
    /// Only a hash of it is stored.
    pub password: String,
}

impl fmt::Debug for Administrator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Administrator")
            .field(&self.name)
            .finish_non_exhaustive()
    }
}

impl Bootstrap {
    pub(crate) fn apply(&self, core: &mut Core) -> Result<(), BrokerError> {
        let is_wanted = match &self.administrator {
            None => !self.omits_guest && core.users().next().is_none(),
            Some(first) => {
                let mut counted = core.users().filter(|user| {
                    *user.name != *GUEST
                        || first.name == GUEST
                            && user.password != Password::public(GUEST.as_bytes())
                });
                self.resets_administrator
                    || !counted.any(|user| Role::Administrator.is_held_by(user))
            }
        };
        if !is_wanted {
            return Ok(());
        }
        self.vhost
            .iter()
            .try_for_each(|vhost| core.add_vhost(vhost))?;
        let (name, password) = self.first_login();
        if self.resets_administrator {
            tracing::warn!(
                user = name,
                "resetting the administrator's password; turn reset-admin off again"
            );
        }
        core.add_administrator(name, password)
    }

    pub(crate) fn first_name(&self) -> &str {
        self.administrator
            .as_ref()
            .map_or(GUEST, |first| &first.name)
    }

    pub(crate) fn first_login(&self) -> (&str, Password) {
        let password = self
            .administrator
            .as_ref()
            .map(|first| Password::new(first.password.as_bytes()));
        (
            self.first_name(),
            password.unwrap_or_else(|| Password::public(GUEST.as_bytes())),
        )
    }
}
