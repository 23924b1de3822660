//! Imports a definitions file as a job. Every item is checked first, and then every item is applied. Both
//! passes run in slices.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Core;
use super::job::Job;
use crate::core::api::{BrokerError, Result};
use crate::core::definitions::import::{Item, Plan};
use crate::definitions::Definitions as File;

#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ImportMode {
    /// Any problem fails the import, and nothing is applied.
    #[default]
    All,
    /// The problems are only listed, and nothing is applied.
    Check,
    /// What has a problem is listed, and the rest is applied.
    Partial,
}

/// Clones share the plan.
#[derive(Clone)]
pub(crate) struct Import {
    plan: Arc<Mutex<Plan>>,
    mode: ImportMode,
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").finish_non_exhaustive()
    }
}

impl Import {
    /// It compiles the file's patterns, which can take long.
    pub(crate) fn new(file: File, mode: ImportMode) -> Self {
        let plan = Arc::new(Mutex::new(Plan::new(file)));
        Self { plan, mode }
    }

    /// Fails if a new broker would refuse the file, for any reason but its limits.
    pub(crate) fn check_alone(file: File) -> Result {
        Plan::check_alone(file)
    }

    /// What has been refused.
    pub(crate) fn problems(&self) -> Vec<String> {
        self.plan.lock().problems()
    }

    /// How many items it would apply.
    pub(super) fn items(&self) -> Option<usize> {
        (self.mode != ImportMode::Check).then(|| self.plan.lock().items().len())
    }

    pub(super) fn add_tasks(&self, job: &mut Job) {
        job.mark_as_adding_definitions();
        let mode = self.mode;
        let indices = 0..self.plan.lock().items().len();
        if mode != ImportMode::Partial {
            let plan = self.plan.clone();
            job.each(indices.clone(), move |core, _, index| {
                plan.lock().check(index, &core.definitions, &core.cx.work);
                Ok(())
            });
            let plan = self.plan.clone();
            job.then(move |core, _| {
                let mut plan = plan.lock();
                plan.check_quotas(&mut core.definitions, &core.cx);
                plan.to_result().or_else(|error| {
                    if mode == ImportMode::All {
                        Err(error)
                    } else {
                        Ok(())
                    }
                })
            });
        }
        if mode != ImportMode::Check {
            let plan = self.plan.clone();
            job.each(indices, move |core, job, index| {
                let mut plan = plan.lock();
                match apply(core, job, &plan.items()[index]) {
                    Err(error) if mode == ImportMode::All => {
                        let reason = error.reason;
                        return Err(BrokerError::precondition(format_args!(
                            "only a part was imported: {reason}"
                        )));
                    }
                    outcome => plan.note(outcome),
                }
                Ok(())
            });
        }
        // The plan must be freed outside the core's lock.
        let plan = self.plan.clone();
        job.then(move |core, _| {
            core.cx.discard(plan);
            Ok(())
        });
    }
}

fn apply(core: &mut Core, job: &mut Job, item: &Item) -> Result {
    core.define(|definitions, cx| definitions.import(item, cx))?;
    match item {
        Item::Policies(vhost, policies) => core.put_policies(job, vhost, policies.clone()),
        Item::Permission(permission) => core.put_permission(job, permission),
        Item::Parameter(parameter) => core.put_parameter(job, parameter),
        _ => Ok(()),
    }
}
