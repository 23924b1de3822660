//! Adding and removing bindings. A binding is removed when either of its ends is deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{BindingRow, Change, DestinationRow, row_bytes};
use crate::core::api::{Bind, BrokerError, Result, Target, VhostKey};
use crate::core::definitions::exchange::check_not_default;
use crate::core::definitions::{Access, Action, Definitions, Right, arguments};
use crate::core::routing::{Binding, Destination};
use crate::core::step::{Context, Work};
use crate::definitions::{BindingDefinition, DestinationType};

/// A slice of a job ends at this much [work](crate::core::step::work), which is about 2 ms.
pub(crate) const SLICE_WORK: u64 = 20_000;

/// There may be millions. A B-tree grows without a pause, and a listing can resume in it.
pub(crate) type Bindings = BTreeSet<Arc<Binding>>;

impl<'a> From<&'a BindingDefinition> for Bind<'a> {
    fn from(binding: &'a BindingDefinition) -> Self {
        Self {
            source: &binding.source,
            destination: match binding.destination_type {
                DestinationType::Queue => Target::Queue(&binding.destination),
                DestinationType::Exchange => Target::Exchange(&binding.destination),
            },
            key: binding.routing_key.as_bytes(),
            arguments: binding.arguments.clone(),
        }
    }
}

impl Bind<'_> {
    fn authorize(&self, definitions: &Definitions, access: &Access, work: &Work) -> Result {
        match self.destination {
            Target::Queue(name) => access.require_on_queue(Right::Write, name, work)?,
            Target::Exchange(name) => {
                check_not_default(name)?;
                access.require_on_exchange(Right::Write, name, work)?;
            }
        }
        check_not_default(self.source)?;
        access.require_on_exchange(Right::Read, self.source, work)?;
        let source = definitions.find_exchange(access.vhost(), self.source.as_bytes());
        source.map_or(Ok(()), |source| {
            access.require_on_topic(definitions, Right::Read, (source, self.key), work)
        })
    }
}

impl Definitions {
    /// Returns whether the binding belongs in the catalog.
    pub(crate) fn bind(
        &mut self,
        access: &Access,
        spec: &Bind<'_>,
        cx: &mut Context,
    ) -> Result<bool> {
        arguments::check_size(&spec.arguments)?;
        spec.authorize(self, access, &cx.work)?;
        let binding = self.resolve(access.vhost(), spec)?;
        if let Destination::Queue(queue) = binding.destination {
            self.check_owner(access, queue)?;
        }
        let source = &self.exchanges[binding.source].spec;
        source.check_binding(access.dialect, spec.key, &spec.arguments)?;
        self.create_binding(binding, cx)
    }

    /// Returns whether the answer must wait for the recorded changes.
    pub(crate) fn unbind(
        &mut self,
        access: &Access,
        spec: &Bind<'_>,
        must_exist: bool,
        cx: &mut Context,
    ) -> Result<bool> {
        spec.authorize(self, access, &cx.work)?;
        let binding = match self.resolve(access.vhost(), spec) {
            // The deletion of the missing end may not be stored yet.
            Err(_) if !must_exist => return Ok(true),
            resolved => resolved?,
        };
        let row = self.row_of(&binding);
        let is_stored = row.is_some();
        let bindings = &self.exchanges[binding.source].bindings;
        if let Some(binding) = bindings.get(&binding).cloned() {
            if let Destination::Queue(queue) = binding.destination {
                self.check_owner(access, queue)?;
            }
            if let Some(row) = row {
                cx.record(Change::RemoveBinding(row));
            }
            self.drop_bindings([binding].into(), cx);
        } else if must_exist {
            return Err(BrokerError::not_found(
                "binding with this key and these arguments",
            ));
        }
        Ok(is_stored)
    }

    /// Fails if either end does not exist.
    pub(super) fn resolve(&self, vhost: VhostKey, spec: &Bind<'_>) -> Result<Binding> {
        let source = self.require_exchange(vhost, spec.source.as_bytes())?;
        let destination = match spec.destination {
            Target::Queue(name) => Destination::Queue(self.vhosts[vhost].require_queue(name)?),
            Target::Exchange(name) => {
                Destination::Exchange(self.require_exchange(vhost, name.as_bytes())?)
            }
        };
        Ok(Binding::new(source, destination, spec.key, &spec.arguments))
    }

    /// Adds a binding unless it exists, and returns whether it belongs in the catalog.
    pub(super) fn create_binding(&mut self, binding: Binding, cx: &mut Context) -> Result<bool> {
        let row = self.row_of(&binding);
        let is_stored = row.is_some();
        if !self.exchanges[binding.source].bindings.contains(&binding) {
            if is_stored {
                self.allow_stored(row_bytes(binding.key.len() + binding.arguments.len()), cx)?;
            }
            self.check_binding_count(1)?;
        }
        if self.add_binding(binding, cx)
            && let Some(row) = row
        {
            cx.record(Change::AddBinding(row));
        }
        Ok(is_stored)
    }

    /// A binding is stored when both of its ends are.
    fn row_of(&self, binding: &Binding) -> Option<BindingRow> {
        let durable = |key| Some(&self.exchanges[key]).filter(|exchange| exchange.spec.durable);
        let source = durable(binding.source)?;
        let destination = match binding.destination {
            Destination::Queue(key) => {
                DestinationRow::Queue(self.queues[key].durable_id()?.number())
            }
            Destination::Exchange(key) => DestinationRow::Exchange(durable(key)?.name.clone()),
        };
        Some(BindingRow {
            vhost: self.vhosts[source.vhost].name.clone(),
            source: source.name.clone(),
            destination,
            key: binding.key.clone(),
            arguments: binding.arguments.clone(),
        })
    }

    /// Returns whether the binding is new.
    pub(super) fn add_binding(&mut self, binding: Binding, cx: &Context) -> bool {
        self.routes_changed = true;
        cx.work.add(binding.work());
        let binding = Arc::new(binding);
        let name = self.name_of(binding.destination).clone();
        let source = &mut self.exchanges[binding.source];
        let is_new = !source.router.ignores(&binding) && source.bindings.insert(binding.clone());
        if is_new {
            source
                .router
                .add(&binding, &name, cx.tuning.max_hashed_keys);
            self.actions
                .extend(source.delay_queue.map(Action::ResumeDelayQueue));
            self.bindings_to(binding.destination)
                .map(|bindings| bindings.insert(binding));
        }
        is_new
    }

    /// Removes bindings from whichever ends they still have. An auto-delete exchange is deleted with its
    /// last binding, and so are the bindings to it. The catalog drops the rows of a missing end by itself.
    ///
    /// The bindings that one slice of work does not reach become stale.
    pub(super) fn drop_bindings(&mut self, bindings: Bindings, cx: &mut Context) {
        let earlier = self.stale.len();
        self.stale.push(bindings.into_iter());
        self.drop_stale_after(earlier, cx);
        if earlier == 0 && self.has_stale_bindings() {
            self.actions.push(Action::DropStaleBindings);
        }
    }

    /// While this holds, an exchange may seem to have bindings that it has lost.
    #[inline]
    pub(crate) fn has_stale_bindings(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Does one slice of work.
    pub(crate) fn drop_stale_bindings(&mut self, cx: &mut Context) {
        self.drop_stale_after(0, cx);
    }

    /// Does one slice of work on the sets of stale bindings, leaving the first `kept` sets alone.
    fn drop_stale_after(&mut self, kept: usize, cx: &mut Context) {
        let end = cx.work.done() + SLICE_WORK;
        while cx.work.done() < end
            && let Some(set) = self.stale[kept..].last_mut()
        {
            let Some(binding) = set.next() else {
                self.stale.pop();
                continue;
            };
            cx.work.add(binding.work());
            self.routes_changed = true;
            self.bindings_to(binding.destination)
                .map(|bindings| bindings.remove(&binding));
            if let Some(source) = self.exchanges.get_mut(binding.source)
                && source.bindings.remove(&binding)
            {
                source.router.remove(&binding);
                if source.spec.auto_delete && source.bindings.is_empty() {
                    let sets = self.remove_exchange(binding.source, cx);
                    self.stale.extend(sets.map(Bindings::into_iter));
                }
            }
        }
    }

    /// False for a queue that has been deleted, even if it has not been freed yet.
    pub(crate) fn exists(&self, destination: Destination) -> bool {
        match destination {
            Destination::Queue(key) => self.queues.get(key).is_some_and(|one| !one.deleting),
            Destination::Exchange(key) => self.exchanges.contains_key(key),
        }
    }

    pub(crate) fn name_of(&self, destination: Destination) -> &Arc<str> {
        match destination {
            Destination::Queue(key) => &self.queues[key].name,
            Destination::Exchange(key) => &self.exchanges[key].name,
        }
    }

    fn bindings_to(&mut self, destination: Destination) -> Option<&mut Bindings> {
        match destination {
            Destination::Queue(key) => Some(&mut self.queues.get_mut(key)?.bindings),
            Destination::Exchange(key) => Some(&mut self.exchanges.get_mut(key)?.incoming),
        }
    }
}
