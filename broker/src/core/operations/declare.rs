//! Declaring and deleting exchanges, binding, and declaring queues. Also carries out what any change to
//! the definitions means for the rest of the core.

use super::Core;
use super::audit::audit;
use super::job::Job;
use crate::core::api::{
    Answer, Bind, BrokerError, ChannelKey, DeclareExchange, DeclareQueue, Dialect, Result, Target,
};
use crate::core::definitions::{Access, Action, Definitions, REPLY_ADDRESS_PREFIX};
use crate::core::sessions::PSEUDO_QUEUE;
use crate::core::step::{Context, Outcome};

impl Core {
    /// Changes the definitions, and carries out the actions that the change leaves.
    pub(super) fn define<T>(
        &mut self,
        change: impl FnOnce(&mut Definitions, &mut Context) -> T,
    ) -> T {
        let result = change(&mut self.definitions, &mut self.cx);
        self.follow_definitions();
        result
    }

    /// Like [`define`](Self::define), for a channel's request.
    fn define_for<T>(
        &mut self,
        channel: ChannelKey,
        change: impl FnOnce(&mut Definitions, &Access, &mut Context) -> T,
    ) -> T {
        let access = self.sessions[channel].access();
        let result = change(&mut self.definitions, access, &mut self.cx);
        self.follow_definitions();
        result
    }

    pub(super) fn follow_definitions(&mut self) {
        for action in self.definitions.take_actions() {
            match action {
                Action::StartQueue(key) => {
                    self.queues
                        .add(key, &self.definitions, Vec::new(), &mut self.cx);
                    if let Some(owner) = self.definitions.queue(key).spec.owner {
                        self.sessions.set_owner(owner, key, true);
                    }
                }
                Action::UpdateArguments(key) => {
                    let arguments = self.definitions.effective_arguments(key);
                    self.queues.set_arguments(key, &arguments, &mut self.cx);
                }
                Action::DeleteQueue(key) => self.remove_queue(key),
                Action::AdoptDelayQueue {
                    queue,
                    awaits_binding,
                } => self
                    .queues
                    .adopt_delay_queue(queue, awaits_binding, &self.cx),
                Action::ResumeDelayQueue(key) => self.queues.resume_delay_queue(key, &self.cx),
                Action::DropStaleBindings => {
                    let mut job = Job::default();
                    job.then(Self::drop_stale_bindings);
                    self.continue_job(job, None);
                }
                Action::Discard(value) => self.cx.discard(value),
            }
        }
        if self.definitions.take_routes_changed() {
            self.queues.note_route_change(&mut self.cx);
        }
    }

    fn drop_stale_bindings(&mut self, job: &mut Job) -> Result {
        self.define(Definitions::drop_stale_bindings);
        if self.definitions.has_stale_bindings() {
            job.then(Self::drop_stale_bindings);
        }
        Ok(())
    }

    /// The request is offered again when a job, a deletion or the catalog has made progress.
    pub(super) fn retry_later(&mut self, channel: ChannelKey) -> Outcome {
        Outcome::stall(self.sessions[channel].connection(), &mut self.cx)
    }

    pub(super) fn declare_exchange(
        &mut self,
        channel: ChannelKey,
        declare: &DeclareExchange<'_>,
    ) -> Result<Outcome> {
        let name = self.sessions[channel].name(declare.name);
        let vhost = self.sessions[channel].access().vhost();
        // Dropping the stale bindings may delete an auto-delete exchange.
        if self.definitions.has_stale_bindings()
            && let Some(key) = self.definitions.find_exchange(vhost, name.as_bytes())
            && self.definitions.exchange(key).spec.auto_delete
        {
            return Ok(self.retry_later(channel));
        }
        let key = self.define_for(channel, |definitions, access, cx| {
            definitions.declare_exchange(access, &name, declare, cx)
        })?;
        let declared = self.definitions.exchange(key).declared;
        Ok(Outcome::Answer(Answer::Done, declared))
    }

    pub(super) fn delete_exchange(
        &mut self,
        channel: ChannelKey,
        name: &str,
        if_unused: bool,
    ) -> Result<Outcome> {
        let name = self.sessions[channel].name(name);
        let access = self.sessions[channel].access();
        let Some(key) = self
            .definitions
            .exchange_to_delete(access, &name, &self.cx.work)?
        else {
            return Ok(Outcome::once_recorded(Answer::Done, true, &self.cx));
        };
        let exchange = self.definitions.exchange(key);
        let resource = self.definitions.exchange_resource(key);
        if if_unused && !exchange.bindings.is_empty() {
            if self.definitions.has_stale_bindings() {
                return Ok(self.retry_later(channel));
            }
            return Err(BrokerError::precondition(format_args!("{resource} in use")));
        }
        let holds_messages = |queue| self.queues[queue].backlog().delayed() > 0;
        if if_unused && exchange.delay_queue.is_some_and(holds_messages) {
            return Err(BrokerError::precondition(format_args!(
                "{resource} in use: it holds delayed messages"
            )));
        }
        audit!(
            self.author(channel),
            vhost = resource.vhost,
            exchange = resource.name,
            "deleted an exchange"
        );
        let is_stored = exchange.spec.durable;
        self.define(|definitions, cx| definitions.delete_exchange(key, cx));
        Ok(Outcome::once_recorded(Answer::Done, is_stored, &self.cx))
    }

    pub(super) fn bind(&mut self, channel: ChannelKey, bind: &Bind<'_>) -> Result<Outcome> {
        self.change_binding(channel, bind, Definitions::bind)
    }

    pub(super) fn unbind(
        &mut self,
        channel: ChannelKey,
        bind: &Bind<'_>,
        must_exist: bool,
    ) -> Result<Outcome> {
        self.change_binding(channel, bind, |definitions, access, spec, cx| {
            definitions.unbind(access, spec, must_exist, cx)
        })
    }

    /// Applies the dialect's rules for names. `change` returns whether the binding is stored.
    fn change_binding(
        &mut self,
        key: ChannelKey,
        bind: &Bind<'_>,
        change: impl FnOnce(&mut Definitions, &Access, &Bind<'_>, &mut Context) -> Result<bool>,
    ) -> Result<Outcome> {
        let channel = &self.sessions[key];
        let source = channel.name(bind.source);
        let (Target::Queue(given) | Target::Exchange(given)) = bind.destination;
        let given = channel.name(given);
        let mut spec = Bind {
            source: &source,
            destination: Target::Exchange(&given),
            key: bind.key,
            arguments: bind.arguments.clone(),
        };
        let queue;
        if let Target::Queue(_) = bind.destination {
            queue = channel.queue_name(&given)?;
            spec.destination = Target::Queue(&queue);
            if given.is_empty() && bind.key.is_empty() && channel.dialect() == Dialect::Amqp {
                spec.key = queue.as_bytes();
            }
        }
        let is_stored = self.define_for(key, |definitions, access, cx| {
            change(definitions, access, &spec, cx)
        })?;
        Ok(Outcome::once_recorded(Answer::Done, is_stored, &self.cx))
    }

    pub(super) fn declare_queue(
        &mut self,
        channel: ChannelKey,
        declare: &DeclareQueue<'_>,
    ) -> Result<Outcome> {
        let name = self.sessions[channel].name(declare.name);
        let vhost = self.sessions[channel].access().vhost();
        if name == PSEUDO_QUEUE || name.starts_with(REPLY_ADDRESS_PREFIX) {
            // Repliers declare an address to learn whether its requester is still there.
            let vhost = self.definitions.vhost(vhost);
            if name != PSEUDO_QUEUE && vhost.requester(name.as_bytes()).is_none() {
                return Err(BrokerError::not_found(vhost.queue(&name)));
            }
            let answer = self.sessions[channel].declared(name.into(), 0, 1);
            return Ok(Outcome::now(answer));
        }
        if !declare.passive && self.definitions.deleting_queue(vhost, &name).is_some() {
            return Ok(self.retry_later(channel));
        }
        let key = self.define_for(channel, |definitions, access, cx| {
            definitions.declare_queue(access, &name, declare, cx)
        })?;
        self.queues.note_use(key, &self.cx);
        if !self.wait_for_own_effects(channel, key) {
            return Ok(Outcome::Retry);
        }
        let queue = &self.queues[key];
        let answer =
            self.sessions[channel].declared(queue.name().clone(), queue.ready(), queue.consumers());
        let declared = self.definitions.queue(key).declared;
        Ok(Outcome::Answer(answer, declared))
    }
}
