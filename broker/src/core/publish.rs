//! Publishing: admits a message, appends it to its queues, and confirms it once it is stored.

use mq_proto::amqp::{Properties, ReplyCode};
use mq_storage::Admission;

use super::connection::Outcome;
use super::journal::Waiter;
use super::timers::Timer;
use super::{
    ChannelKey, ConnectionKey, Core, Dialect, Envelope, EventKind, Feedback, Message, Refusal,
    Token,
};

/// How often a blocked publisher looks whether the disk has room again.
const DISK_RETRY_MS: u64 = 100;

impl Core {
    #[inline]
    pub(super) fn publish(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        feedback: Feedback,
    ) -> Result<Outcome, Refusal> {
        let properties = match self.route_publish(key, message) {
            Ok(properties) => properties,
            Err(refusal) => return self.refuse_publish(key, refusal),
        };
        let connection = self.channels[key].connection;
        if !self.admit(connection, message) {
            return Ok(Outcome::Retry);
        }
        let _ = properties;

        let durable = self.append(message);
        let channel = &mut self.channels[key];
        if durable {
            channel.published = self.journal.ticket();
            self.connections[connection].written = channel.published;
        }
        let unroutable = self.routes.queues.is_empty();
        if feedback.confirm {
            let unreported = &mut channel.unreported;
            if unroutable {
                unreported
                    .not_stored
                    .push((unreported.count, Refusal::new(ReplyCode::NoRoute, "")));
            }
            unreported.count += 1;
        }
        if unroutable && feedback.return_unroutable {
            self.emit_on(
                key,
                EventKind::Returned(Envelope::new(message).into_bytes()),
            );
        }
        Ok(Outcome::Pending)
    }

    /// Checks a publish, and leaves its queues in `routes`.
    #[inline]
    fn route_publish<'a>(
        &mut self,
        key: ChannelKey,
        message: &Message<'a>,
    ) -> Result<Properties<'a>, Refusal> {
        let channel = &self.channels[key];
        let properties = Properties::decode(message.properties)?;
        if let Some(claimed) = properties.user_id {
            let user = &self.connections[channel.connection].client.user;
            if claimed != user.as_bytes() {
                let claimed = String::from_utf8_lossy(claimed);
                return Err(Refusal::precondition(format_args!(
                    "user_id property set to '{claimed}' but authenticated user was '{user}'"
                )));
            }
        }
        if properties.expiration.is_some() {
            return Err(Refusal::not_implemented("the expiration property"));
        }
        let exchange = self.exchange_for_publish(key, message)?;
        self.route(channel.vhost, exchange, message.routing_key, &properties)?;
        Ok(properties)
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
        channel
            .unreported
            .not_stored
            .push((channel.unreported.count, refusal));
        channel.unreported.count += 1;
        Ok(Outcome::Pending)
    }

    /// Whether the routed message can be stored now. If not, the connection is woken to try again.
    #[inline]
    fn admit(&mut self, key: ConnectionKey, message: &Message<'_>) -> bool {
        let (journal, queues) = (&mut self.journal, &self.routes.queues);
        // A durable queue takes no message before its row is stored.
        let in_catalog = self.topology.stored == self.topology.latest
            || queues
                .iter()
                .all(|&queue| self.queues[queue].declared <= self.topology.stored);
        let admission = match in_catalog {
            true => {
                journal
                    .store
                    .admit(&mut journal.commit, message.envelope_bytes(), queues.len())
            }
            false => Admission::Busy,
        };
        let blocked = &mut self.connections[key].blocked;
        match admission {
            Admission::Open if *blocked => {
                *blocked = false;
                self.emit(key, 0, EventKind::Unblocked);
            }
            Admission::Open => {}
            Admission::Busy => self.stalled.push(key),
            Admission::DiskFull => {
                self.timers.set(self.now + DISK_RETRY_MS, Timer::Retry(key));
                if !std::mem::replace(blocked, true) {
                    self.emit(key, 0, EventKind::Blocked("low on disk space"));
                }
            }
        }
        admission == Admission::Open
    }

    /// Appends a message to the queues in `routes`, and returns whether any copy is durable.
    #[inline]
    pub(super) fn append(&mut self, message: &Message<'_>) -> bool {
        let (lanes, mut durable) = (&mut self.routes.lanes, false);
        lanes.clear();
        for &key in &self.routes.queues {
            let queue = &mut self.queues[key];
            let lane =
                queue
                    .backlog
                    .append(key, message, !queue.consumers.is_empty(), &mut self.journal);
            durable |= lane.queue.is_durable();
            if !lane.queue.is_durable() && !std::mem::replace(&mut queue.stirred, true) {
                self.stirred.push_back(key);
            }
            lanes.push(lane);
        }
        if !lanes.is_empty() {
            message.with_envelope(self.now, |parts| self.journal.commit.append(lanes, parts));
        }
        durable
    }

    pub(super) fn confirm(&mut self, key: ChannelKey, token: Token) -> Outcome {
        let channel = &mut self.channels[key];
        let confirmed = std::mem::take(&mut channel.unreported);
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
