//! The requests that change users, permissions, policies, parameters and virtual hosts: who may make
//! them, and the jobs that carry their effects to existing queues, channels and connections.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use mq_proto::amqp::ReplyCode;

use super::import::Import;
use super::job::{Job, JobReply};
use super::{Core, ReadTask};
use crate::Limits;
use crate::catalog::row_bytes;
use crate::core::api::{
    Answer, BrokerError, ChannelKey, Client, ConnectionKey, EventKind, Identity, QueueKey, Result,
    Token, VhostKey,
};

use crate::core::definitions::{
    Parameter, Permission, Policy, PolicyChange, QUEUE_WORK, Right, Role,
};
use crate::core::step::Outcome;
use crate::definitions::{
    ParameterDefinition, ParameterKey, Password, PermissionDefinition, PolicyDefinition, Principal,
    UserDefinition, VhostDefinition,
};

#[derive(Debug)]
pub(crate) enum Administration<'a> {
    /// Whoever creates a virtual host gets all permissions in it.
    PutVhost(VhostDefinition),
    DeleteVhost(&'a str),
    PutUser(UserDefinition),
    DeleteUser(&'a str),
    PutPermission(Arc<Permission>),
    DeletePermission {
        vhost: &'a str,
        user: &'a str,
    },
    PutPolicy(Policy),
    DeletePolicy {
        vhost: &'a str,
        name: &'a str,
    },
    PutParameter(Arc<Parameter>),
    DeleteParameter(ParameterKey),
    Import(Import),
    CloseConnection {
        name: &'a str,
        reason: &'a str,
    },
}

/// The requests that hold patterns. Making one compiles them, which can take long.
impl Administration<'static> {
    pub(crate) fn put_permission(definition: PermissionDefinition) -> Result<Self> {
        Permission::requested(definition).map(|one| Self::PutPermission(one.into()))
    }

    pub(crate) fn put_policy(definition: PolicyDefinition) -> Result<Self> {
        Policy::requested(definition).map(Self::PutPolicy)
    }

    pub(crate) fn put_parameter(definition: ParameterDefinition) -> Result<Self> {
        Parameter::new(definition).map(Self::PutParameter)
    }
}

pub(super) fn reapply_policies(job: &mut Job, PolicyChange { policies, targets }: PolicyChange) {
    job.each(targets, move |core, _, target| {
        core.define(|definitions, cx| definitions.reapply_policies(target, &policies, &cx.work));
        Ok(())
    });
}

impl Core {
    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.definitions.set_limits(limits);
    }

    /// New definitions are refused while `is_short` says that the catalog's disk is full.
    pub(crate) fn watch_catalog_space(&mut self, is_short: Arc<AtomicBool>) {
        self.definitions.watch_catalog_space(is_short);
    }

    /// Adds a virtual host, unless it exists.
    pub(crate) fn add_vhost(&mut self, name: &str) -> Result {
        let vhost = VhostDefinition {
            name: name.into(),
            default_queue_type: None,
        };
        self.define(|definitions, cx| definitions.put_vhost(&vhost, None, cx))
    }

    /// Adds an administrator with all permissions in every virtual host.
    pub(crate) fn add_administrator(&mut self, name: &str, password: Password) -> Result {
        self.define(|definitions, cx| definitions.add_administrator(name, password, cx))
    }

    /// A request is answered when it has had all its effects, which may take many steps.
    pub(super) fn administer(
        &mut self,
        reply: JobReply,
        request: &Administration<'_>,
    ) -> Result<Outcome> {
        let (key, ..) = reply;
        let caller = self.sessions[key].client().principal();
        self.authorize(caller, request)?;
        let stored_caller = caller.grant.is_none().then(|| self.user_of(key).clone());
        let waits_for_deletion = match request {
            Administration::PutVhost(vhost) => self.definitions.is_deleting_vhost(&vhost.name),
            Administration::DeleteVhost(name) => self.definitions.is_deleting_vhost(name),
            _ => false,
        };
        let adds_row = self.adds_row(request);
        let must_wait = adds_row && self.definitions.must_wait(&self.cx);
        if waits_for_deletion || must_wait || self.jobs.is_full() {
            return Ok(Outcome::stall(key, &mut self.cx));
        }
        if adds_row {
            self.definitions.allow_stored(row_bytes(0), &self.cx)?;
        }
        let audit = request.to_audit(self.sessions[key].identity().clone());
        let mut job = Job::default();
        match request {
            Administration::PutVhost(vhost) => {
                self.define(|definitions, cx| definitions.put_vhost(vhost, stored_caller, cx))?;
            }
            Administration::DeleteVhost(name) => {
                self.definitions.allow_vhost_deletion(name)?;
                self.delete_vhost(&mut job, name);
            }
            Administration::PutUser(user) => {
                self.definitions.put_user(user.clone(), &mut self.cx)?
            }
            Administration::DeleteUser(name) => {
                // Whoever has a token needs no stored administrator.
                if stored_caller.is_some() {
                    self.definitions.allow_demotion(name, |_| true)?;
                }
                self.delete_user(&mut job, name)?;
            }
            Administration::PutPermission(permission) => {
                self.put_permission(&mut job, permission)?
            }
            Administration::DeletePermission { vhost, user } => {
                let key = self
                    .definitions
                    .delete_permission(user, vhost, &mut self.cx)?;
                let reason = format!("access to vhost '{vhost}' is revoked for user '{user}'");
                self.evict(&mut job, key, Some(user), &reason);
            }
            Administration::PutPolicy(policy) => {
                let vhost = &policy.definition.vhost;
                let policies = vec![policy.clone()];
                self.definitions
                    .allow_policies(vhost, &policies, &self.cx.work)?;
                self.put_policies(&mut job, vhost, policies)?;
            }
            Administration::DeletePolicy { vhost, name } => {
                let change = self.definitions.delete_policy(vhost, name, &mut self.cx)?;
                reapply_policies(&mut job, change);
            }
            Administration::PutParameter(parameter) => self.put_parameter(&mut job, parameter)?,
            Administration::DeleteParameter(key) => self.delete_parameter(&mut job, key)?,
            Administration::Import(import) => import.add_tasks(&mut job),
            Administration::CloseConnection { name, reason } => {
                self.force_close(self.connection_named(name)?, reason);
            }
        }
        job.then(|_, _| {
            audit();
            Ok(())
        });
        if job.run(self)? {
            return Ok(Outcome::once_recorded(Answer::Done, true, &self.cx));
        }
        self.continue_job(job, Some(reply));
        Ok(Outcome::Pending)
    }

    fn authorize(&self, caller: Principal<'_>, request: &Administration<'_>) -> Result {
        let policies_in = |vhost: &str| {
            self.require_role(caller, Role::Policymaker)?;
            self.check_access(caller, vhost)
        };
        self.require_role(caller, Role::Administrator)
            .or_else(|error| match request {
                Administration::PutPolicy(policy) => policies_in(&policy.definition.vhost),
                Administration::DeletePolicy { vhost, .. } => policies_in(vhost),
                Administration::CloseConnection { name, .. }
                    if **self.user_of(self.connection_named(name)?) == *caller.name =>
                {
                    Ok(())
                }
                _ => Err(error),
            })
    }

    /// Whether a request may need more room in the catalog.
    fn adds_row(&self, request: &Administration<'_>) -> bool {
        match request {
            Administration::PutVhost(vhost) => {
                !self.has_vhost(&vhost.name) || vhost.default_queue_type.is_some()
            }
            Administration::PutUser(_)
            | Administration::PutPermission(_)
            | Administration::PutPolicy(_)
            | Administration::PutParameter(_)
            | Administration::Import(_) => true,
            Administration::DeleteVhost(_)
            | Administration::DeleteUser(_)
            | Administration::DeletePermission { .. }
            | Administration::DeletePolicy { .. }
            | Administration::DeleteParameter(_)
            | Administration::CloseConnection { .. } => false,
        }
    }

    pub(super) fn put_policies(
        &mut self,
        job: &mut Job,
        vhost: &str,
        policies: Vec<Policy>,
    ) -> Result {
        let change = self
            .definitions
            .put_policies(vhost, policies, &mut self.cx)?;
        reapply_policies(job, change);
        Ok(())
    }

    /// Open channels get the new permissions too.
    pub(super) fn put_permission(&mut self, job: &mut Job, permission: &Arc<Permission>) -> Result {
        let vhost = self
            .definitions
            .put_permission(permission.clone(), &mut self.cx)?;
        self.refresh_channels_of(job, &permission.definition.user, vhost);
        Ok(())
    }

    pub(super) fn refresh_channels_of(&self, job: &mut Job, user: &str, vhost: VhostKey) {
        job.each(
            self.connections_of(Some(user)),
            move |core, job, connection| {
                job.each(core.channels_in(connection, vhost), |core, job, channel| {
                    core.refresh_access(job, channel);
                    Ok(())
                });
                Ok(())
            },
        );
    }

    /// Gives a connection the rights of a new token.
    pub(super) fn renew(&mut self, reply: JobReply, user: &UserDefinition) -> Result<Outcome> {
        let (key, ..) = reply;
        let client = self.sessions[key].client();
        if user.name != client.user {
            return Err(BrokerError::not_allowed(format_args!(
                "the new token is for user '{}', and not for '{}'",
                user.name, client.user
            )));
        }
        if let Some(vhost) = &client.vhost {
            self.check_access(user.principal(), vhost)?;
        }
        self.sessions
            .set_grant(key, user.grant.clone(), &mut self.cx);
        let mut job = Job::default();
        job.each(
            Vec::from_iter(self.sessions[key].channels()),
            |core, job, channel| {
                core.refresh_access(job, channel);
                Ok(())
            },
        );
        if job.run(self)? {
            return Ok(Outcome::now(Answer::Done));
        }
        self.continue_job(job, Some(reply));
        Ok(Outcome::Pending)
    }

    /// Gives a channel its user's current permissions, and cancels its consumers and pulls on the queues
    /// that it may no longer read.
    fn refresh_access(&mut self, job: &mut Job, key: ChannelKey) {
        let Some(channel) = self.sessions.channel(key) else {
            return;
        };
        let user = self.sessions[channel.connection()].client().principal();
        match channel.access().refreshed(&self.definitions, user) {
            Ok(access) => *self.sessions[key].access_mut() = access,
            Err(error) => {
                return self.sessions.abort_channel(
                    key,
                    Token::default(),
                    error,
                    &mut self.queues,
                    &mut self.cx,
                );
            }
        }
        job.each(self.sessions[key].consumers(), move |core, _, consumer| {
            let queue = core.sessions.queue_of(consumer);
            if let Some(error) = queue.and_then(|queue| core.read_error(key, queue)) {
                core.sessions
                    .dismiss_consumer(consumer, error, &mut core.queues, &mut core.cx);
            }
            Ok(())
        });
        job.each(self.sessions[key].pulled_queues(), move |core, _, queue| {
            if core.read_error(key, queue).is_some() {
                core.sessions
                    .end_pulls_of(key, queue, &mut core.queues, &mut core.cx);
            }
            Ok(())
        });
    }

    /// Why a channel may not read a queue, if both still exist.
    fn read_error(&self, channel: ChannelKey, queue: QueueKey) -> Option<BrokerError> {
        let access = self.sessions.channel(channel)?.access();
        let name = &self.definitions.get_queue(queue)?.name;
        access
            .require_on_queue(Right::Read, name, &self.cx.work)
            .err()
    }

    fn delete_user(&mut self, job: &mut Job, name: &str) -> Result {
        self.definitions.delete_user(name, &mut self.cx)?;
        let reason = format!("user '{name}' is deleted");
        job.each(self.connections_of(Some(name)), move |core, _, key| {
            if core.client(key).is_some_and(Client::is_listed) {
                core.force_close(key, &reason);
            }
            Ok(())
        });
        Ok(())
    }

    /// The clients of the virtual host are evicted first, so that nothing is added to it meanwhile.
    fn delete_vhost(&mut self, job: &mut Job, name: &str) {
        let Some(key) = self.definitions.start_vhost_deletion(name) else {
            return;
        };
        self.evict(job, key, None, &format!("vhost '{name}' is deleted"));
        job.then(move |core, job| {
            let exchanges = core.definitions.declared_exchanges(key);
            job.each(exchanges, |core, _, exchange| {
                core.define(|definitions, cx| definitions.delete_exchange(exchange, cx));
                Ok(())
            });
            Ok(())
        });
        job.then(move |core, job| {
            let queues = core.definitions.all_queues(key, &core.cx.work);
            job.each(queues, |core, _, queue| {
                core.cx.work.add(QUEUE_WORK);
                core.remove_queue(queue);
                core.free_queue(queue);
                Ok(())
            });
            Ok(())
        });
        job.then(move |core, _| {
            core.define(|definitions, cx| definitions.finish_vhost_deletion(key, cx));
            Ok(())
        });
    }

    /// Ends all use of a virtual host, by one user or by everyone. A connection that is tied to the
    /// virtual host is closed, and any other loses its channels there.
    fn evict(&self, job: &mut Job, vhost: VhostKey, user: Option<&str>, reason: &str) {
        let error = BrokerError::new(ReplyCode::ConnectionForced, reason);
        let name = Some(self.definitions.vhost(vhost).name.clone());
        job.each(self.connections_of(user), move |core, job, key| {
            if core.client(key).is_some_and(|client| client.vhost == name) {
                core.force_close(key, &error.reason);
            }
            let error = error.clone();
            job.each(core.channels_in(key, vhost), move |core, _, channel| {
                core.sessions.abort_channel(
                    channel,
                    Token::default(),
                    error.clone(),
                    &mut core.queues,
                    &mut core.cx,
                );
                Ok(())
            });
            Ok(())
        });
    }

    pub(super) fn force_close(&mut self, key: ConnectionKey, reason: &str) {
        let error = BrokerError::new(ReplyCode::ConnectionForced, reason);
        self.sessions
            .abort(key, Token::default(), error, &mut self.queues, &mut self.cx);
    }

    fn client(&self, connection: ConnectionKey) -> Option<&Client> {
        Some(self.sessions.connection(connection)?.client())
    }

    pub(super) fn author(&self, channel: ChannelKey) -> &Identity {
        self.sessions[self.sessions[channel].connection()].identity()
    }

    pub(super) fn user_of(&self, connection: ConnectionKey) -> &Arc<str> {
        &self.sessions[connection].client().user
    }

    /// The connections of one stored user, or of everyone.
    fn connections_of(&self, user: Option<&str>) -> Vec<ConnectionKey> {
        let all = self.sessions.connections().inspect(|_| self.cx.work.add(1));
        let theirs = all.filter(|(.., client)| {
            user.is_none_or(|user| *client.user == *user && client.grant.is_none())
        });
        theirs.map(|(key, ..)| key).collect()
    }

    /// The channels that a connection, if it still exists, has in a virtual host.
    fn channels_in(&self, connection: ConnectionKey, vhost: VhostKey) -> Vec<ChannelKey> {
        let connection = self.sessions.connection(connection).into_iter();
        let channels = connection.flat_map(|one| one.channels());
        channels
            .filter(|&key| self.sessions[key].access().vhost() == vhost)
            .collect()
    }

    fn connection_named(&self, name: &str) -> Result<ConnectionKey> {
        let mut all = self.sessions.connections();
        let found = all.find(|(_, other, client)| ***other == *name && client.is_listed());
        let found = found.map(|(key, ..)| key);
        found.ok_or_else(|| BrokerError::not_found(format_args!("connection '{name}'")))
    }

    /// Runs the rest of a job in later steps.
    pub(super) fn continue_job(&mut self, job: Job, reply: Option<JobReply>) {
        if let Some((connection, ..)) = reply {
            self.sessions.await_answer(connection);
        }
        self.jobs.push(job, reply);
        self.schedule_job();
    }

    /// Schedules the next slice of a job that need not wait.
    pub(super) fn schedule_job(&mut self) {
        let must_wait = || self.definitions.must_wait(&self.cx);
        if !self.cx.is_stopping
            && let Some(index) = self.jobs.schedule(&self.cx.batcher, must_wait)
        {
            let task = ReadTask::new(|_| (), move |core, ()| core.run_job(index));
            self.read_tasks.push(task);
        }
    }

    fn run_job(&mut self, index: usize) {
        if !self.cx.is_stopping
            && let Some((mut job, reply)) = self.jobs.take(index)
        {
            match job.run(self) {
                Ok(false) => self.jobs.push(job, reply),
                outcome => {
                    self.cx.discard(job);
                    self.cx.wake_stalled();
                    reply.inspect(|&reply| self.answer_job(reply, outcome.map(drop)));
                }
            }
        }
        self.jobs.finish_slice();
        self.schedule_job();
    }

    fn answer_job(&mut self, (key, channel, token): JobReply, outcome: Result) {
        let event = match outcome {
            Ok(()) => EventKind::Answered(token, Answer::Done),
            Err(error) => EventKind::Refused(token, error),
        };
        let gate = self.cx.batcher.last_attached();
        self.sessions
            .answer_later((key, channel), gate, event, &mut self.cx);
    }
}
