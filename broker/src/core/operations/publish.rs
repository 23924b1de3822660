//! Publishing: checks a message, routes it, and has the channel's session append it to its queues.

use mq_proto::amqp::Properties;

use super::Core;
use crate::core::api::{BrokerError, ChannelKey, Feedback, Message, MessageFlags, Result, ensure};
use crate::core::definitions::{Origin, Role};
use crate::core::queues::Routed;
use crate::core::queues::backlog::parse_expiration;
use crate::core::routing::delay;
use crate::core::sessions::PSEUDO_QUEUE;
use crate::core::step::{Outcome, Timer};

impl Core {
    /// Sets the most that the open transactions of several connections may hold together.
    pub(crate) fn limit_transactions(&mut self, bytes: usize) {
        self.sessions.limit_transactions(bytes);
    }

    /// What open transactions hold against `receive-memory`.
    pub(crate) fn transaction_bytes(&self) -> usize {
        self.sessions.transaction_bytes()
    }

    #[inline]
    pub(super) fn publish(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        feedback: Feedback,
    ) -> Result<Outcome> {
        self.try_publish(key, message, feedback)
            .or_else(|error| self.sessions.refuse_publish(key, error))
    }

    fn try_publish(
        &mut self,
        key: ChannelKey,
        message: &Message<'_>,
        feedback: Feedback,
    ) -> Result<Outcome> {
        let properties = Properties::decode(message.properties)?;
        if properties.reply_to == Some(PSEUDO_QUEUE.as_bytes()) {
            let properties = &self.sessions[key].address_request(properties)?;
            let addressed = Message {
                properties,
                ..*message
            };
            return self.try_publish(key, &addressed, feedback);
        }
        self.definitions.allow_body(message.body)?;
        let access = self.sessions[key].access_mut();
        let vhost = access.vhost();
        let destination = access
            .destination()
            .map(|name| self.definitions.vhost(vhost).require_queue(name))
            .transpose()?;
        let mut exchange = None;
        if destination.is_none() {
            exchange = access.exchange_for_publish(&self.definitions, message, &self.cx.work)?;
        }
        if let Some(exchange) = exchange.filter(|_| access.restricts_topics()) {
            access.require_on_topics_of(
                &self.definitions,
                exchange,
                (message, &properties),
                &self.cx.work,
            )?;
        }
        if let Some(claimed) = properties.user_id {
            self.check_user_id(key, claimed)?;
        }
        properties.expiration.map(parse_expiration).transpose()?;
        delay::check(message.delay_ms)?;

        let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
        let definitions = &mut self.definitions;
        let mut routed = Routed {
            message: *message,
            flags: MessageFlags::of(&properties),
            id: None,
            route: Default::default(),
        };
        let route = &mut routed.route;
        if let Some(queue) = destination {
            route.queues.push(queue);
            // Its source is about to forget it.
            routed.message.persistent = true;
            routed.flags.dead_lettered = properties
                .headers
                .is_some_and(|headers| matches!(headers.get(b"x-death"), Ok(Some(_))));
        } else {
            let source = (vhost, exchange);
            definitions.route_into(
                route,
                source,
                message,
                &properties,
                Origin::Client,
                &cx.work,
            )?;
        }
        let is_delayed_reply = message.delay_ms > 0 && !route.requesters.is_empty();
        ensure(!is_delayed_reply, "a direct reply cannot be delayed")?;
        routed.flags.has_bcc = route.has_bcc;
        if properties.message_id.is_some() {
            routed.id = queues.identify(&route.queues, &properties);
        }
        let connection = sessions[key].connection();
        let limit = definitions.vhost(vhost).max_stored_bytes;
        let bytes = || (message.envelope_bytes() * route.queues.len()) as u64;
        let counted = limit.map(|limit| (limit, bytes()));
        if let Some((limit, bytes)) = counted
            && let Some(wait_ms) =
                queues.admit_stored((vhost, definitions.vhost(vhost)), bytes, limit, cx)?
        {
            cx.set_timer(wait_ms, Timer::Retry(connection));
            return Ok(Outcome::Retry);
        }
        let id_quota_error = routed.id.and_then(|_| definitions.allow_id(cx).err());
        let (outcome, full) = cx.atomically(|cx| {
            sessions.publish(key, &mut routed, feedback, id_quota_error, queues, cx)
        })?;
        if let Some((_, bytes)) = counted
            && !matches!(outcome, Outcome::Retry)
        {
            queues.count_stored(vhost, bytes, sessions[connection].published());
        }
        if !full.is_empty() {
            let mut forwarder = queues.forwarder(definitions, sessions);
            forwarder.forward_refused(full, &routed, cx);
        }
        Ok(outcome)
    }

    fn check_user_id(&self, channel: ChannelKey, claimed: &[u8]) -> Result {
        let client = self.sessions[self.sessions[channel].connection()].client();
        let user = &client.user;
        if claimed == user.as_bytes()
            || self
                .definitions
                .has_role(client.principal(), Role::Impersonator)
        {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(BrokerError::precondition(format_args!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }
}
