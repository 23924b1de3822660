//! Imports a definitions file as a job: all of it, or nothing if any item fails a check.
//!
//! Every item is checked first, and then every item is applied. Both passes run in slices.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Core;
use super::job::Job;
use crate::core::api::{BrokerError, Result};
use crate::core::definitions::import::{Item, Plan};

/// The core only borrows a request, so it takes the plan out, and later frees it outside its lock.
pub(crate) struct Import(Mutex<Plan>);

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").finish_non_exhaustive()
    }
}

impl Import {
    pub(super) fn new(plan: Plan) -> Self {
        Self(Mutex::new(plan))
    }

    pub(super) fn items(&self) -> usize {
        self.0.lock().items().len()
    }

    pub(super) fn add_tasks(&self, job: &mut Job) {
        job.mark_as_adding_definitions();
        let plan = std::mem::take(&mut *self.0.lock());
        let indices = 0..plan.items().len();
        let shared = Arc::new(Mutex::new(plan));
        let plan = shared.clone();
        job.each(indices.clone(), move |core, _, index| {
            plan.lock().check(index, &core.definitions, &core.cx.work);
            Ok(())
        });
        let plan = shared.clone();
        job.then(move |core, _| plan.lock().finish_checks(&mut core.definitions, &core.cx));
        let plan = shared.clone();
        job.each(indices, move |core, job, index| {
            apply(core, job, &plan.lock().items()[index]).map_err(|error| {
                let reason = error.reason;
                BrokerError::precondition(format_args!("only a part was imported: {reason}"))
            })
        });
        job.then(move |core, _| {
            core.cx.discard(shared);
            Ok(())
        });
    }
}

fn apply(core: &mut Core, job: &mut Job, item: &Item) -> Result {
    core.define(|definitions, cx| definitions.import(item, cx))?;
    match item {
        Item::Policies(vhost, policies) => core.put_policies(job, vhost, policies.clone()),
        Item::Permission(permission) => core.put_permission(job, permission),
        _ => Ok(()),
    }
}
