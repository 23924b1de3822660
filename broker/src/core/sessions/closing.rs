//! Closes channels and connections, and releases what they held.
//!
//! A channel may hold millions of deliveries or consumers, so it is released over several steps if
//! necessary. Meanwhile its connection takes no request, and outlives its socket.

use foldhash::HashSet;
use mq_storage::Admission;

use super::Sessions;
use crate::core::api::{
    Answer, BrokerError, ChannelKey, ConnectionKey, ConsumerKey, Dialect, EventKind, QueueKey,
    Settlement, Token,
};
use crate::core::queues::Queues;
use crate::core::step::{BatchId, Context, Meter, Outcome, Timer, wait_ms, work};

/// What a closed channel still has to release, beside its pulls and deliveries.
pub(super) struct Closing {
    consumers: Vec<ConsumerKey>,
    /// The queues that have got only some of their messages back. They deliver nothing meanwhile, or
    /// later messages would overtake the rest.
    paused: HashSet<QueueKey>,
}

impl Sessions {
    /// The socket is gone.
    pub(crate) fn disconnect(&mut self, key: ConnectionKey, queues: &mut Queues, cx: &mut Context) {
        self.end_connection(key, queues, cx);
        self.connections[key].is_disconnected = true;
        self.remove_if_released(key, cx);
    }

    /// Ends a connection at its client's request.
    pub(crate) fn close(
        &mut self,
        key: ConnectionKey,
        token: Token,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let gate = self.end_connection(key, queues, cx);
        self.emit_after(gate, (key, 0), EventKind::ConnectionClosed(token), cx);
    }

    /// Ends a connection, and tells the client why.
    pub(crate) fn abort(
        &mut self,
        key: ConnectionKey,
        token: Token,
        error: BrokerError,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        if self.connections.get(key).is_some_and(|one| !one.has_ended) {
            let gate = self.end_connection(key, queues, cx);
            let aborted = EventKind::ConnectionAborted(token, error);
            self.emit_after(gate, (key, 0), aborted, cx);
        }
    }

    /// The gate opens when all of the connection's changes are on disk.
    fn end_connection(
        &mut self,
        key: ConnectionKey,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> BatchId {
        cx.work.add(work::MOVE);
        cx.effects.input.push(key);
        let connection = &mut self.connections[key];
        connection.has_ended = true;
        let exclusive_queues = std::mem::take(&mut connection.exclusive_queues);
        for channel in std::mem::take(&mut connection.channels).into_values() {
            self.end_channel(channel, queues, cx);
        }
        self.uncount_connection(key);
        self.watch_expiry(key, cx);
        exclusive_queues
            .into_iter()
            .for_each(|queue| queues.abandon(queue));
        let connection = &self.connections[key];
        cx.batcher.flush_now(connection.written);
        connection.outbox.last_gate().max(connection.written)
    }

    /// Closes a channel at its client's request.
    pub(crate) fn close_channel(
        &mut self,
        key: ChannelKey,
        token: Token,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Outcome {
        let (connection, number) = self.channels[key].address();
        self.end_channel(key, queues, cx);
        let owner = &mut self.connections[connection];
        owner.channels.remove(&number);
        match Outcome::once_applied(Answer::Done, owner.written, cx) {
            Outcome::Answer(_, gate) if owner.client.dialect == Dialect::Amqp => {
                owner.closed.insert(number);
                self.answer_close(gate, (connection, number), token, cx);
                Outcome::Pending
            }
            outcome => outcome,
        }
    }

    /// Closes a channel, unless that has been done, and tells the client why.
    pub(crate) fn abort_channel(
        &mut self,
        key: ChannelKey,
        token: Token,
        error: BrokerError,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let Some(channel) = self.channel(key) else {
            return;
        };
        let (connection, number) = channel.address();
        self.end_channel(key, queues, cx);
        let owner = &mut self.connections[connection];
        owner.channels.remove(&number);
        if owner.client.dialect == Dialect::Amqp {
            owner.aborted.insert(number);
        }
        let closed = EventKind::ChannelClosed(token, error);
        self.emit((connection, number), closed, cx);
    }

    /// Emits the confirms that a channel is still due, and starts to release what it holds.
    fn end_channel(&mut self, key: ChannelKey, queues: &mut Queues, cx: &mut Context) {
        if self.channels[key].unreported.count > 0 {
            // A request has failed in the middle of some publishes.
            self.confirm(key, Token::default(), cx);
        }
        self.uncount_channel(self.channels[key].connection);
        self.end_replies(key);
        self.roll_back(key, queues, cx);
        let channel = &mut self.channels[key];
        channel.browse_consumer = None;
        let consumers = std::mem::take(&mut channel.consumers);
        channel.closing = Some(Box::new(Closing {
            consumers: consumers.into_values().collect(),
            paused: HashSet::default(),
        }));
        cx.timers
            .reset(&mut channel.ack_timer, None, Timer::Acks(key));
        let (connection, number) = channel.address();
        let confirms = std::mem::take(&mut channel.confirms);
        let owner = &mut self.connections[connection];
        owner.meter = Meter::sum([owner.meter, channel.meter], cx.now);
        owner.closing_channels += 1;
        self.release_some(key, queues, cx);
        for (batch, token, confirmed) in confirms {
            let confirmed = EventKind::Confirmed(token, confirmed);
            self.emit_after(batch, (connection, number), confirmed, cx);
        }
    }

    /// Called when the timer of a closed channel fires.
    pub(crate) fn resume_closing(
        &mut self,
        key: ChannelKey,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        if Queues::is_store_behind(cx) {
            cx.set_timer(wait_ms(Admission::Busy), Timer::Closing(key));
        } else {
            self.release_some(key, queues, cx);
        }
    }

    fn release_some(&mut self, key: ChannelKey, queues: &mut Queues, cx: &mut Context) {
        let mut refilled = Vec::new();
        while cx.work.allows_settling() {
            let channel = &mut self.channels[key];
            if let Some(&(_, queue)) = channel.pulls.last() {
                self.end_pulls_of(key, queue, queues, cx);
            } else if let Some(consumer) =
                channel.closing.as_mut().and_then(|it| it.consumers.pop())
            {
                self.remove_consumer(consumer, queues, cx);
            } else if let Some((_, range)) =
                channel.take_piece(&(0..u64::MAX), Settlement::Fail, cx)
            {
                let queue = range.queue;
                let ready = |queues: &Queues| queues.get(queue).map(|one| one.ready());
                let before = ready(queues);
                self.apply_settlement(key, range, Settlement::Fail, queues, cx);
                refilled.extend((ready(queues) > before).then_some(queue));
            } else {
                return self.remove_channel(key, queues, cx);
            }
        }
        if let Some(closing) = &mut self.channels[key].closing {
            refilled.retain(|&queue| closing.paused.insert(queue));
            refilled.into_iter().for_each(|queue| queues.pause(queue));
        }
        cx.set_timer(0, Timer::Closing(key));
    }

    fn remove_channel(&mut self, key: ChannelKey, queues: &mut Queues, cx: &mut Context) {
        cx.work.add(work::CHANGE);
        if let Some(channel) = self.channels.remove(key) {
            let paused = channel.closing.into_iter().flat_map(|one| one.paused);
            paused.for_each(|queue| queues.unpause(queue));
            self.connections[channel.connection].closing_channels -= 1;
            self.remove_if_released(channel.connection, cx);
        }
    }

    fn remove_if_released(&mut self, key: ConnectionKey, cx: &mut Context) {
        let connection = &self.connections[key];
        if connection.closing_channels == 0 {
            cx.effects.input.push(key);
            if connection.is_disconnected {
                self.connections.remove(key);
            }
        }
    }
}
