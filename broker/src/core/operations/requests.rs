//! A connection as its front end sees it: its requests are carried out in order, and its events are taken.

use mq_proto::amqp::{Properties, ReplyCode};
use mq_storage::Admission;

use super::{Command, Core, Request};
use crate::core::api::{
    Answer, BrokerError, ChannelKey, Client, ConnectionKey, Dialect, Event, EventKind, Result,
    Settlement, Tags, Token,
};
use crate::core::definitions::Access;
use crate::core::queues::Id;
use crate::core::sessions::{ChannelState, Unsent};
use crate::core::step::{BatchId, Outcome, work};

fn channel_error(reason: &str) -> BrokerError {
    BrokerError::new(ReplyCode::ChannelError, reason)
}

/// The message ids of some requests' publishes.
fn ids_in(requests: &[Request<'_>]) -> impl Iterator<Item = Id> {
    requests.iter().filter_map(|request| {
        let Command::Publish(message, _) = &request.command else {
            return None;
        };
        Id::of(Properties::decode(message.properties).ok()?.message_id)
    })
}

impl Core {
    /// Fails if a client may not connect, since it lacks a permission or would be one too many.
    pub(crate) fn admit(&self, client: &Client) -> Result {
        self.sessions.admit(client, &self.definitions).map(drop)
    }

    /// A client that was [admitted](Self::admit) may have lost its place since, and is then closed at once.
    pub(crate) fn connect(&mut self, client: Client) -> ConnectionKey {
        self.sessions
            .connect(client, &self.definitions, &mut self.queues, &mut self.cx)
    }

    /// The address of a connection that has logged in with a token, and has not ended.
    pub(crate) fn token_holder(&self, key: ConnectionKey) -> Option<std::net::IpAddr> {
        let client = self.sessions[key].client();
        client
            .expires()
            .filter(|_| !self.sessions[key].has_ended())
            .map(|_| client.peer.remote.ip())
    }

    /// The socket is gone.
    pub(crate) fn disconnect(&mut self, key: ConnectionKey) {
        self.sessions
            .disconnect(key, &mut self.queues, &mut self.cx);
    }

    /// Carries out requests in order, and returns how many. The rest must be offered again when the
    /// connection shows up in [`Effects::input`](crate::core::step::Effects::input). `bytes` is their size.
    pub(crate) fn handle(
        &mut self,
        key: ConnectionKey,
        requests: &[Request<'_>],
        bytes: usize,
    ) -> usize {
        if self.failure().is_some() {
            return 0;
        }
        self.cx.batcher.commit.expect_bytes(bytes);
        if let Some(queue) = self.sessions.take_checked_by(key) {
            self.queues.prefetch_ids(queue, ids_in(requests), &self.cx);
        }
        for (done, request) in requests.iter().enumerate() {
            if self.sessions[key].has_ended() {
                break;
            }
            if self.sessions[key].is_paused() {
                return done;
            }
            if done > 0 && !self.cx.work.allows_input() {
                self.cx.effects.input.push(key);
                return done;
            }
            self.cx.work.add(work::MESSAGE);
            let address = (key, request.channel);
            let token = request.token;
            match self.carry_out(key, request) {
                Ok(Outcome::Retry) => {
                    self.queues
                        .look_up_ahead(ids_in(&requests[done..]), &self.cx);
                    return done;
                }
                Ok(Outcome::Answer(answer, gate)) if !request.quiet => {
                    let answer = EventKind::Answered(token, answer);
                    self.sessions
                        .emit_after(gate, address, answer, &mut self.cx);
                }
                Ok(_) => {}
                Err(error) => {
                    let (queues, cx) = (&mut self.queues, &mut self.cx);
                    self.sessions.refuse(address, token, error, queues, cx);
                }
            }
            // Before the next request, which may use a cancelled consumer's tag or a deleted queue's name.
            self.follow_sessions();
        }
        // No publish waits now, though the one that did may have been refused rather than admitted.
        self.sessions
            .apply_back_pressure(key, Admission::Open, &mut self.cx);
        requests.len()
    }

    #[inline]
    fn carry_out(&mut self, key: ConnectionKey, request: &Request<'_>) -> Result<Outcome> {
        let number = request.channel;
        let token = request.token;
        let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
        let client = sessions[key].client();
        match (&request.command, sessions[key].channel(number)) {
            (Command::Abort(error), _) => sessions.abort(key, token, error.clone(), queues, cx),
            (Command::CloseConnection, _) => sessions.close(key, token, queues, cx),
            (Command::Administer(request), _) => {
                return self.administer((key, number, token), request);
            }
            (Command::UpdateSecret(_), _) => return Ok(Outcome::now(Answer::Done)),
            (Command::Renew(user), _) => return self.renew((key, number, token), user),
            (Command::OpenChannel { .. }, ChannelState::Open(_) | ChannelState::Aborted) => {
                return Err(channel_error("second 'channel.open' seen"));
            }
            (command, ChannelState::Open(channel)) => {
                return self.carry_out_on(channel, token, command);
            }
            (Command::OpenChannel { vhost }, _) => {
                let access = Access::new(
                    &self.definitions,
                    client.principal(),
                    vhost,
                    key,
                    client.dialect,
                )?;
                sessions.open_channel((key, number), access, &self.definitions)?;
                return Ok(Outcome::now(Answer::Done));
            }
            (Command::ForgetChannel, ChannelState::Aborted) => sessions.forget_channel(key, number),
            // Both sides closed at once, and each answers the other.
            (Command::CloseChannel, ChannelState::Aborted) => {
                return Ok(Outcome::now(Answer::Done));
            }
            (Command::CloseChannel, ChannelState::Closing) => {
                sessions.answer_close(BatchId::default(), (key, number), token, cx)
            }
            // Another of the client's threads may use a channel until it learns of the close.
            (_, ChannelState::Aborted | ChannelState::Closing) => {}
            // It may have crossed the answer to the close. Its message has been requeued, so nothing is lost.
            (Command::Settle(..), ChannelState::Closed) => {}
            (Command::Refuse(error), _) => return Err(error.clone()),
            (Command::Ping, _) if number == 0 => return Ok(Outcome::now(Answer::Done)),
            // A batch of publishes is refused once, at its end.
            (Command::Publish(..) | Command::RefusePublish(_), _)
                if client.dialect != Dialect::Amqp => {}
            _ => return Err(channel_error("expected 'channel.open'")),
        }
        Ok(Outcome::Pending)
    }

    #[inline]
    fn carry_out_on(
        &mut self,
        key: ChannelKey,
        token: Token,
        command: &Command<'_>,
    ) -> Result<Outcome> {
        let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
        if !matches!(command, Command::Publish(..) | Command::Settle(..)) {
            cx.work.add(work::MOVE);
        }
        let done = || Ok(Outcome::now(Answer::Done));
        match command {
            Command::Publish(message, feedback) => self.publish(key, message, *feedback),
            Command::PublishEnvelope(envelope, feedback) => {
                let mut envelope = envelope.lock();
                envelope.stamp(cx.now);
                self.publish(key, &envelope.message(), *feedback)
            }
            Command::RefusePublish(error) => sessions.refuse_publish(key, error.clone()),
            Command::Confirm => {
                sessions.confirm(key, token, cx);
                Ok(Outcome::Pending)
            }
            Command::SelectConfirms => sessions[key].select_confirms().and(done()),
            Command::Transact(step) => sessions.transact(key, *step, queues, cx),

            Command::Consume(consume) => self.consume(key, consume),
            Command::Cancel { tag } => Ok(self.cancel(key, tag)),
            Command::Pull(pull) => self.pull(key, token, pull),
            Command::CancelPull { id } => {
                sessions.cancel_pull(key, *id, queues, cx);
                done()
            }
            Command::SetPrefetch {
                count,
                whole_channel,
            } => {
                sessions.set_prefetch(key, *count, *whole_channel, queues, cx);
                done()
            }
            Command::Settle(tags, how) => sessions.settle(key, (tags, *how), false, queues, cx),
            Command::Recover => {
                sessions.settle(key, (&Tags::All, Settlement::Requeue), true, queues, cx)
            }
            Command::Browse(browse) => {
                self.defer(key, token, |core, reply| core.browse(key, reply, browse))
            }
            Command::Redrive(redrive) => {
                self.defer(key, token, |core, reply| core.redrive(key, reply, redrive))
            }

            Command::DeclareExchange(_) | Command::DeclareQueue(_) | Command::Bind(_)
                if self.definitions.must_wait(cx) =>
            {
                Ok(self.retry_later(key))
            }
            Command::DeclareExchange(declare) => self.declare_exchange(key, declare),
            Command::DeleteExchange { name, if_unused } => {
                self.delete_exchange(key, name, *if_unused)
            }
            Command::DeclareQueue(declare) => self.declare_queue(key, declare),
            Command::DeleteQueue {
                name,
                if_unused,
                if_empty,
            } => self.delete_queue(key, name, *if_unused, *if_empty),
            Command::Purge { queue } => self.purge(key, queue),
            Command::Bind(bind) => self.bind(key, bind),
            Command::Unbind(bind) => self.unbind(key, bind, false),
            Command::UnbindExisting(bind) => self.unbind(key, bind, true),

            Command::CloseChannel => Ok(sessions.close_channel(key, token, queues, cx)),
            Command::Refuse(error) => Err(error.clone()),
            Command::ForgetChannel => Err(BrokerError::new(
                ReplyCode::CommandInvalid,
                "the channel is not closing",
            )),
            // All but the first are for the connection as a whole, which has taken them.
            Command::Ping
            | Command::OpenChannel { .. }
            | Command::Abort(_)
            | Command::CloseConnection
            | Command::UpdateSecret(_)
            | Command::Renew(_)
            | Command::Administer(_) => done(),
        }
    }

    /// Whether a connection's requests are put off until its client has read its answers.
    pub(crate) fn is_clogged(&self, key: ConnectionKey) -> bool {
        self.sessions[key].is_clogged()
    }

    /// Swaps a connection's events into `events`, which is empty. Their bytes count as unsent until
    /// they are handed to [`note_written`](Self::note_written).
    pub(crate) fn take_events(&mut self, key: ConnectionKey, events: &mut Vec<Event>) -> Unsent {
        self.sessions.take_events(key, events, &mut self.cx)
    }

    /// A connection's client has read. Its consumers go on, one by one, for as long as there is credit.
    pub(crate) fn note_written(&mut self, key: ConnectionKey, written: Unsent) {
        self.sessions.note_written(key, written, &mut self.cx);
        while let Some(queue) = self.sessions.next_with_credit(key) {
            self.take_turn_soon(queue);
        }
    }

    /// The bytes of all connections' events that have not been taken yet.
    pub(crate) fn untaken_bytes(&self) -> usize {
        self.cx.pools.events.total()
    }

    /// Tells a client that its connection waits for memory, or no longer does.
    pub(crate) fn report_memory_wait(&mut self, key: ConnectionKey, waits: bool) {
        self.sessions.report_memory_wait(key, waits, &mut self.cx);
    }
}
