//! Publishing: admits a message, appends it to its queues, and confirms it once it is stored.

use mq_proto::amqp::{Properties, ReplyCode};
use mq_storage::Admission;

use super::backlog::Load;
use super::connection::Outcome;
use super::dead_letter::IfFull;
use super::death::Reason;
use super::journal::{Ticket, Waiter, wait_ms};
use super::message::{Stored, Traits};
use super::overflow::Overflow;
use super::routing::Terms;
use super::timers::Timer;
use super::{
    ChannelKey, Confirmed, ConnectionKey, Core, Counted, Dialect, Envelope, EventKind, Feedback,
    Message, QueueKey, Refusal, Role, Token, delay, expiry, reply_to,
};

impl Core {
    #[inline]
    pub(super) fn publish(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        feedback: Feedback,
    ) -> Result<Outcome, Refusal> {
        self.try_publish(key, message, feedback)
            .or_else(|refusal| self.refuse_publish(key, refusal))
    }

    fn try_publish(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        feedback: Feedback,
    ) -> Result<Outcome, Refusal> {
        let properties = Properties::decode(message.properties)?;
        if properties.reply_to == Some(reply_to::PSEUDO_QUEUE.as_bytes()) {
            let properties = &self.address_request(key, properties)?;
            return self.try_publish(
                key,
                &Message {
                    properties,
                    ..*message
                },
                feedback,
            );
        }
        self.allow_body(message.body)?;
        let exchange = self.exchange_for_publish(key, message)?;
        self.require_publish(key, exchange)?;
        let (connection, vhost) = (self.channels[key].connection, self.channels[key].vhost);
        properties
            .user_id
            .map_or(Ok(()), |claimed| self.check_user_id(connection, claimed))?;
        properties
            .expiration
            .map(expiry::parse_expiration)
            .transpose()?;
        delay::check(message.delay_ms)?;
        let has_bcc = self.route(vhost, exchange, message, &properties, true)?;
        self.routes.bad_delay.take().map_or(Ok(()), Err)?;
        if message.delay_ms > 0 && !self.routes.requesters.is_empty() {
            return Err(Refusal::precondition("a direct reply cannot be delayed"));
        }
        self.identify(&properties);
        if self.routes.terms.id.is_some() {
            self.connections[connection].checked_by = self.routes.queues.first().copied();
        }
        let traits = Traits {
            has_bcc,
            ..Traits::of(&properties)
        };

        if self.channels[key].transaction.is_some() {
            self.hold_publish(key, message, traits, feedback)?;
            self.report(key, feedback, None);
            return Ok(Outcome::Pending);
        }
        self.journal.submit_if_large();
        let mut admission = self.admission(message.envelope_bytes());
        if admission == Admission::Open && !self.can_store_routed(traits) {
            admission = Admission::Busy;
        }
        if !self.obey(connection, admission) {
            return Ok(Outcome::Retry);
        }
        let not_stored = self.store_routed(key, message, traits, feedback, true);
        self.report(key, feedback, not_stored);
        Ok(Outcome::Pending)
    }

    /// Whether what the routed message needs beside the store is ready. Then its duplicates are known.
    #[inline]
    pub(super) fn can_store_routed(&mut self, traits: Traits) -> bool {
        let Terms { id, delay_ms, .. } = self.routes.terms;
        let takes_memory = id.is_some() || delay_ms > 0 || traits.has_own_ttl;
        !(takes_memory && self.is_far_over_budget()) && self.find_duplicates()
    }

    fn check_user_id(&self, connection: ConnectionKey, claimed: &[u8]) -> Result<(), Refusal> {
        let user = self.user_of(connection);
        if claimed == user.as_bytes() || self.has_role(user, Role::Impersonator) {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(Refusal::precondition(format_args!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }

    /// Stores an admitted message where `routes` says, and returns what its publisher should know.
    #[inline]
    pub(super) fn store_routed(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        traits: Traits,
        feedback: Feedback,
        check_limits: bool,
    ) -> Option<Refusal> {
        self.vhosts[self.channels[key].vhost]
            .meter
            .add(Counted::Publish, 1, self.now);
        let replied = self.deliver_replies(message, traits);
        let is_repeated = !self.routes.repeats.is_empty();
        if is_repeated {
            let original = self.drop_duplicates();
            self.note_publish(key, original);
        }
        if self.routes.queues.is_empty() {
            let replied = replied || is_repeated;
            if !replied && feedback.return_unroutable {
                self.emit_on(key, EventKind::Returned(message.to_delivery(traits)));
            }
            return (!replied).then(|| Refusal::new(ReplyCode::NoRoute, ""));
        }

        if check_limits
            && self.routes.terms.id.is_some()
            && let Err(refusal) = self.allow_id()
        {
            return Some(refusal);
        }
        let is_full = |queue: &QueueKey| check_limits && self.refuses(*queue, Load::of(message));
        let mut full = Vec::new();
        if self.routes.queues.iter().any(is_full) {
            (full, self.routes.queues) = self.routes.queues.iter().copied().partition(is_full);
        }
        if self.append(message, traits) {
            self.note_publish(key, self.journal.ticket());
        }
        let refusal = Refusal::precondition(format_args!(
            "{} is full",
            self.queue_resource(*full.first()?)
        ));
        for queue in full {
            if self.queues[queue]
                .features
                .limits
                .is_some_and(|limits| limits.overflow == Overflow::RejectAndDeadLetter)
            {
                let envelope = Envelope::with_traits(message, traits).into_bytes();
                // If that cannot be done now either, the refusal is all that there is.
                let _ = self.forward(
                    queue,
                    Stored(&envelope),
                    Reason::MaxLength,
                    IfFull::SkipTarget,
                );
            }
        }
        Some(refusal)
    }

    /// Has a channel's next confirm wait for a commit.
    #[inline]
    fn note_publish(&mut self, key: ChannelKey, ticket: Ticket) {
        let channel = &mut self.channels[key];
        let connection = &mut self.connections[channel.connection];
        for last in [
            &mut channel.published,
            &mut connection.published,
            &mut connection.written,
        ] {
            *last = ticket.max(*last);
        }
    }

    #[inline]
    fn report(&mut self, key: ChannelKey, feedback: Feedback, not_stored: Option<Refusal>) {
        if feedback.confirm {
            self.channels[key].unreported.add(not_stored);
        }
    }

    pub(super) fn refuse_publish(
        &mut self,
        key: ChannelKey,
        refusal: Refusal,
    ) -> Result<Outcome, Refusal> {
        let channel = &mut self.channels[key];
        if channel.dialect == Dialect::Amqp {
            return Err(refusal);
        }
        channel.unreported.add(Some(refusal));
        Ok(Outcome::Pending)
    }

    /// Whether a message can be appended now to the queues in `routes`.
    #[inline]
    pub(super) fn admission(&mut self, envelope_bytes: usize) -> Admission {
        match self.are_catalogued(&self.routes.queues) {
            true => self.journal.admit(envelope_bytes, self.routes.queues.len()),
            false => Admission::Busy,
        }
    }

    /// A durable queue takes no message before its row is stored.
    #[inline]
    pub(super) fn are_catalogued<'a>(
        &self,
        queues: impl IntoIterator<Item = &'a QueueKey>,
    ) -> bool {
        let stored = self.topology.stored;
        stored == self.topology.latest
            || queues
                .into_iter()
                .all(|&queue| self.queues[queue].declared <= stored)
    }

    /// Returns whether a publisher may go on. If not, its connection is woken to try again.
    #[inline]
    pub(super) fn obey(&mut self, key: ConnectionKey, admission: Admission) -> bool {
        let blocked = &mut self.connections[key].blocked;
        match admission {
            Admission::Open if *blocked => {
                *blocked = false;
                self.emit(key, 0, EventKind::Unblocked);
            }
            Admission::Open => {}
            Admission::Busy => self.stalled.push(key),
            Admission::DiskFull => {
                self.timers
                    .set(self.now + wait_ms(admission), Timer::Retry(key));
                if !std::mem::replace(blocked, true) {
                    self.emit(key, 0, EventKind::Blocked("low on disk space"));
                }
            }
        }
        admission == Admission::Open
    }

    pub(super) fn confirm(&mut self, key: ChannelKey, token: Token) -> Outcome {
        let channel = &mut self.channels[key];
        let earlier = channel.unreported.earlier + u64::from(channel.unreported.count);
        let confirmed = std::mem::replace(
            &mut channel.unreported,
            Confirmed {
                earlier,
                ..Confirmed::default()
            },
        );
        channel
            .confirms
            .push_back((channel.published, token, confirmed));
        if self.journal.is_reached(channel.published) {
            self.release_confirms(key);
        } else {
            self.journal
                .wait_for(channel.published, Waiter::Confirms(key));
        }
        Outcome::Pending
    }

    pub(super) fn release_confirms(&mut self, key: ChannelKey) {
        while let Some(channel) = self.channels.get_mut(key)
            && let Some((_, token, confirmed)) = channel
                .confirms
                .pop_front_if(|(ticket, ..)| self.journal.is_reached(*ticket))
        {
            self.emit_on(key, EventKind::Confirmed(token, confirmed));
        }
    }
}
