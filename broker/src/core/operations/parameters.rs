//! Sets and deletes parameters, carries that to queues and channels, and lists them.

use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use super::admin::reapply_policies;
use super::job::Job;
use super::view::Scan;
use super::{Core, Scope};
use crate::core::api::Result;
use crate::core::definitions::{Parameter, Role};
use crate::definitions::{Component, ParameterDefinition, ParameterKey};

impl Core {
    pub(super) fn put_parameter(&mut self, job: &mut Job, parameter: &Arc<Parameter>) -> Result {
        self.definitions
            .put_parameter(parameter.clone(), &mut self.cx)?;
        self.follow_parameter(job, &parameter.definition.key)
    }

    pub(super) fn delete_parameter(&mut self, job: &mut Job, key: &ParameterKey) -> Result {
        self.definitions.delete_parameter(key, &mut self.cx)?;
        self.follow_parameter(job, key)
    }

    fn follow_parameter(&mut self, job: &mut Job, key: &ParameterKey) -> Result {
        let vhost = || self.definitions.require_vhost(&key.vhost);
        match key.component {
            Component::OperatorPolicy => {
                let change = self
                    .definitions
                    .policy_change(vhost()?, Vec::new(), &self.cx.work);
                reapply_policies(job, change);
            }
            Component::TopicPermission => self.refresh_channels_of(job, &key.user, vhost()?),
            _ => {}
        }
        Ok(())
    }

    /// Any parameter, whoever asks.
    pub(crate) fn parameter(&self, key: &ParameterKey) -> Option<&serde_json::Value> {
        Some(&self.definitions.parameter(key)?.definition.value)
    }

    /// The parameters of one component in the virtual hosts in scope.
    pub(crate) fn scan_parameters(
        &self,
        scope: Scope<'_>,
        component: Component,
    ) -> Result<Scan<ParameterDefinition>> {
        let role = match component {
            Component::Global | Component::UserLimit | Component::TopicPermission => {
                Role::Administrator
            }
            Component::Shovel => Role::Policymaker,
            _ => Role::Management,
        };
        // A shovel's definition is part of its status.
        if !(component == Component::Shovel
            && self.definitions.has_role(scope.user, Role::Monitoring))
        {
            self.require_role(scope.user, role)?;
        }
        let visible = self.visible(scope)?;
        let only: Option<Arc<str>> = scope.vhost.map(Arc::from);
        let mut next = Included(ParameterKey::new(
            component,
            [scope.vhost.unwrap_or_default(), "", ""],
        ));
        Ok(Box::new(move |core, out| {
            let found = core.definitions.parameters_from(next.clone()).next();
            let is_wanted = |one: &&ParameterDefinition| {
                one.key.component == component && only.iter().all(|only| *only == one.key.vhost)
            };
            let Some(found) = found.map(|one| &one.definition).filter(is_wanted) else {
                return false;
            };
            next = Excluded(found.key.clone());
            let vhost = core.definitions.require_vhost(&found.key.vhost);
            if found.key.vhost.is_empty()
                || vhost.is_ok_and(|key| visible.binary_search(&key).is_ok())
            {
                out.push(found.clone());
            }
            true
        }))
    }

    pub(crate) fn shovels(&self) -> Vec<Arc<Parameter>> {
        self.definitions
            .parameters_of(Component::Shovel, "", "")
            .cloned()
            .collect()
    }

    /// Whether a shovel has come, changed or gone since the last call.
    #[inline]
    pub(crate) fn take_shovels_changed(&mut self) -> bool {
        self.definitions.take_shovels_changed()
    }
}
