//! Takes a routed message from a publisher, and confirms it once its batch is applied.

use mq_proto::amqp::ReplyCode;

use super::{Channel, Sessions};
use crate::core::api::{
    BrokerError, ChannelKey, Confirmed, Dialect, EventKind, Feedback, QueueKey, Result, Token,
};
use crate::core::queues::{Clients, Depth, Queues, Routed};
use crate::core::step::{BatchId, Context, Counted, Outcome, Waiter};

impl Channel {
    /// Counts one message, here and in the virtual host.
    #[inline]
    fn count(&mut self, what: Counted, queues: &mut Queues, cx: &Context) {
        self.meter.add(what, 1, cx.now);
        queues.count_in(self.access.vhost(), what, cx);
    }

    #[inline]
    fn add_to_confirm(&mut self, feedback: Feedback, not_stored: Option<BrokerError>) {
        if feedback.confirm {
            self.unreported.add(not_stored);
        }
    }
}

impl Sessions {
    /// Appends a message to its queues, or keeps it for the channel's transaction. Also returns the
    /// queues that refuse it for being full. `id_quota_error` is set if there is no room for a new id.
    #[inline]
    pub(crate) fn publish(
        &mut self,
        key: ChannelKey,
        routed: &mut Routed<'_>,
        feedback: Feedback,
        id_quota_error: Option<BrokerError>,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<(Outcome, Vec<QueueKey>)> {
        let mut full = Vec::new();
        let connection = self.channels[key].connection;
        if routed.id.is_some() {
            self.connections[connection].checked_by = routed.route.queues.first().copied();
        }
        if self.channels[key].transaction.is_some() {
            self.hold_publish(key, routed, feedback, cx.now)?;
            self.channels[key].add_to_confirm(feedback, None);
            return Ok((Outcome::Pending, full));
        }
        let (admission, duplicates) = queues.admit_publish(routed, self, cx);
        if !self.apply_back_pressure(connection, admission, cx) {
            return Ok((Outcome::Retry, full));
        }
        let mut error = self.accept(key, routed, feedback, &duplicates, queues, cx);
        // The quota matters only if some queue would store the message.
        if !routed.route.queues.is_empty() {
            error = id_quota_error;
        }
        if error.is_none() {
            let depth = Depth::of(&routed.message);
            routed.route.queues.retain(|&mut queue| {
                let refuses = queues.refuses(queue, depth, self, cx);
                full.extend(refuses.then_some(queue));
                !refuses
            });
            self.append(key, routed, queues, cx);
            full.iter()
                .for_each(|&queue| queues.count_refused(queue, 1));
            error = full.first().map(|&queue| {
                BrokerError::precondition(format_args!("{} is full", queues[queue].resource()))
            });
        }
        self.channels[key].add_to_confirm(feedback, error);
        Ok((Outcome::Pending, full))
    }

    /// Does all for an admitted message but append it: counts it, sends it to direct-reply consumers,
    /// and takes the queues that have it already out of its route. Fails if it goes nowhere.
    #[inline]
    pub(super) fn accept(
        &mut self,
        key: ChannelKey,
        routed: &mut Routed<'_>,
        feedback: Feedback,
        duplicates: &[QueueKey],
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Option<BrokerError> {
        self.channels[key].count(Counted::Publish, queues, cx);
        cx.note_passage(&routed.route.exchanges, &routed.message, routed.flags);
        let is_routed = self.deliver_replies(routed, cx) || !routed.route.queues.is_empty();
        if !duplicates.is_empty() {
            let original = queues.drop_duplicates(routed, duplicates);
            self.note_publish(key, original);
        }
        (!is_routed).then(|| self.give_up_unroutable(key, routed, feedback, queues, cx))
    }

    #[cold]
    fn give_up_unroutable(
        &mut self,
        key: ChannelKey,
        routed: &Routed<'_>,
        feedback: Feedback,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> BrokerError {
        let what = if feedback.return_unroutable {
            let returned = routed.message.to_delivery(routed.flags);
            self.emit_on(key, EventKind::Returned(returned), cx);
            Counted::ReturnUnroutable
        } else {
            Counted::DropUnroutable
        };
        self.channels[key].count(what, queues, cx);
        cx.traffic.count_unroutable(
            &routed.route.exchanges,
            routed.message.routing_key,
            what,
            cx.now,
        );
        BrokerError::new(ReplyCode::NoRoute, "")
    }

    #[inline]
    pub(super) fn append(
        &mut self,
        key: ChannelKey,
        routed: &Routed<'_>,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let from = &self.connections[self.channels[key].connection].publisher;
        if queues.append(routed, &[], from, cx) {
            self.note_publish(key, cx.batcher.open_batch());
        }
    }

    /// In AMQP a bad publish closes its channel. Otherwise it is reported with the next confirm.
    pub(crate) fn refuse_publish(
        &mut self,
        key: ChannelKey,
        error: BrokerError,
    ) -> Result<Outcome> {
        let channel = &mut self.channels[key];
        if channel.dialect == Dialect::Amqp {
            return Err(error);
        }
        channel.unreported.add(Some(error));
        Ok(Outcome::Pending)
    }

    /// Has a channel's next confirm wait for a batch.
    #[inline]
    fn note_publish(&mut self, key: ChannelKey, batch: BatchId) {
        let channel = &mut self.channels[key];
        let connection = &mut self.connections[channel.connection];
        channel.published = channel.published.max(batch);
        connection.published = connection.published.max(batch);
        connection.written = connection.written.max(batch);
    }

    /// Confirms the channel's publishes so far, as soon as their batch is applied.
    pub(crate) fn confirm(&mut self, key: ChannelKey, token: Token, cx: &mut Context) {
        let channel = &mut self.channels[key];
        let next = Confirmed {
            earlier: channel.unreported.earlier + u64::from(channel.unreported.count),
            ..Confirmed::default()
        };
        let confirmed = std::mem::replace(&mut channel.unreported, next);
        let batch = channel.published;
        channel.confirms.push_back((batch, token, confirmed));
        if cx.batcher.is_applied(batch) {
            self.release_confirms(key, cx);
        } else {
            cx.batcher.wait_for(batch, Waiter::Confirms(key));
        }
    }

    pub(crate) fn release_confirms(&mut self, key: ChannelKey, cx: &mut Context) {
        while let Some(channel) = self.channels.get_mut(key)
            && let Some((_, token, confirmed)) = channel
                .confirms
                .pop_front_if(|(batch, ..)| cx.batcher.is_applied(*batch))
        {
            self.emit_on(key, EventKind::Confirmed(token, confirmed), cx);
        }
    }
}
