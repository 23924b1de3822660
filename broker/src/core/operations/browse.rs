//! Browsing and redriving: requests that are answered after a read.

use std::sync::Arc;

use mq_proto::amqp::ReplyCode;
use mq_storage::{Error, Store};

use super::{Core, ReadTask};
use crate::core::api::{
    Answer, BrokerError, Browse, ChannelAddress, ChannelKey, Consume, EventKind, MAX_PAGE_MESSAGES,
    QueueKey, Redrive, Result, State, Target, Token, ensure,
};
use crate::core::definitions::{Right, arguments};
use crate::core::sessions::{BrowseConsumer, BrowseRequest};
use crate::core::step::{BatchId, Outcome, Timer};

/// How soon a browse consumer that could not go on tries again.
const PAUSE_MS: u64 = 5;

/// Who gets an answer.
#[derive(Clone, Copy)]
pub(super) enum ReplyTarget {
    /// Its connection takes no other request meanwhile.
    Request(ChannelKey, ChannelAddress, Token),
    /// The channel's browse consumer, if it is still the one with this number.
    Consumer(ChannelKey, u64),
}

/// Whether a read has started. If not, it cannot start yet.
type Started = Result<bool>;

impl Core {
    /// Has `start` begin the read for a client's request.
    pub(super) fn defer(
        &mut self,
        channel: ChannelKey,
        token: Token,
        start: impl FnOnce(&mut Self, ReplyTarget) -> Started,
    ) -> Result<Outcome> {
        let address = self.sessions[channel].address();
        if !start(self, ReplyTarget::Request(channel, address, token))? {
            return Ok(self.retry_later(channel));
        }
        self.sessions.await_answer(address.0);
        Ok(Outcome::Pending)
    }

    pub(super) fn browse(
        &mut self,
        channel: ChannelKey,
        reply: ReplyTarget,
        browse: &Browse<'_>,
    ) -> Started {
        let count = browse.count;
        let reason = format_args!("a page of {count} messages is outside 1 to {MAX_PAGE_MESSAGES}");
        ensure((1..=MAX_PAGE_MESSAGES).contains(&count), reason)?;
        let key = match browse.source {
            Target::Queue(name) => self.readable_queue(channel, name)?,
            Target::Exchange(name) => self.readable_delay_queue(channel, name, browse.state)?,
        };
        let Some(read) = self.queues[key].browse(browse)? else {
            return Ok(false);
        };
        self.read_then(key, reply, read, move |core, make_page| {
            let page = make_page(&core.queues[key]);
            Ok((Answer::Page(page.into()), BatchId::default()))
        });
        Ok(true)
    }

    fn readable_delay_queue(
        &self,
        channel: ChannelKey,
        name: &str,
        state: State,
    ) -> Result<QueueKey> {
        let access = self.sessions[channel].access();
        access.require_on_exchange(Right::Read, name, &self.cx.work)?;
        let definitions = &self.definitions;
        let key = definitions.require_exchange(access.vhost(), name.as_bytes())?;
        let delay_queue = definitions.exchange(key).delay_queue;
        delay_queue.filter(|_| state == State::Delayed).ok_or_else(|| {
            BrokerError::precondition(format_args!(
                "{} has no such messages: only an x-delayed-message exchange holds any, and they are delayed",
                definitions.exchange_resource(key)
            ))
        })
    }

    pub(super) fn redrive(
        &mut self,
        channel: ChannelKey,
        reply: ReplyTarget,
        redrive: &Redrive<'_>,
    ) -> Started {
        let source = self.readable_queue(channel, redrive.queue)?;
        let access = self.sessions[channel].access();
        // It can do what publishing straight to a queue can.
        access.require_on_exchange(Right::Write, "", &self.cx.work)?;
        if let Some(name) = redrive.to {
            self.definitions.require_queue(access, name)?;
        }
        let read = self.queues.redrive(source, redrive, &self.cx)?;
        self.read_then(source, reply, read, move |core, page| {
            let access = core.sessions[channel].access();
            let lookup = |name: &str| core.definitions.require_queue(access, name);
            let (report, written) = core.queues.move_page(page, &lookup, &mut core.cx)?;
            core.cx.batcher.flush_now(written);
            Ok((Answer::Redriven(report.into()), written))
        });
        Ok(true)
    }

    /// Has `read` done outside the core. Then `conclude` makes the answer, unless the queue or the
    /// channel is gone.
    fn read_then<T: Send + 'static>(
        &mut self,
        key: QueueKey,
        reply: ReplyTarget,
        read: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
        conclude: impl FnOnce(&mut Self, T) -> Result<(Answer, BatchId)> + Send + 'static,
    ) {
        let gone = BrokerError::not_found(self.queues[key].resource());
        self.read_tasks
            .push(ReadTask::new(read, move |core, result| {
                let is_awaited = match reply {
                    ReplyTarget::Request(channel, ..) => core.sessions.channel(channel).is_some(),
                    ReplyTarget::Consumer(channel, number) => {
                        core.sessions.browse_consumer(channel, number).is_some()
                    }
                };
                let exists = core.queues.get(key).is_some_and(|one| !one.is_deleted());
                let outcome = match result {
                    _ if !(exists && is_awaited) => Err(gone),
                    Ok(found) => conclude(core, found),
                    Err(error) => Err(BrokerError::new(ReplyCode::InternalError, error)),
                };
                core.reply(reply, outcome);
            }));
    }

    fn reply(&mut self, reply: ReplyTarget, outcome: Result<(Answer, BatchId)>) {
        let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
        match (reply, outcome) {
            (ReplyTarget::Request(_, address, token), Ok((answer, gate))) => {
                sessions.answer_later(address, gate, EventKind::Answered(token, answer), cx);
            }
            (ReplyTarget::Request(_, address, token), Err(error)) => {
                let refused = EventKind::Refused(token, error);
                sessions.answer_later(address, BatchId::default(), refused, cx);
            }
            (ReplyTarget::Consumer(key, number), _)
                if sessions.browse_consumer(key, number).is_none() => {}
            (ReplyTarget::Consumer(key, number), Ok((answer, gate))) => {
                sessions.deliver_browsed(key, answer, gate, cx);
                self.continue_browsing(key, number);
            }
            // A failure closes the channel, so that it is not taken for the end.
            (ReplyTarget::Consumer(key, _), Err(error)) => {
                sessions.abort_channel(key, Token::default(), error, queues, cx)
            }
        }
    }

    pub(super) fn start_browsing(
        &mut self,
        key: ChannelKey,
        consume: &Consume<'_>,
        tag: Arc<str>,
    ) -> Result {
        let channel = &self.sessions[key];
        let source = channel.queue_name(consume.queue)?;
        let vhost = self.definitions.vhost(channel.access().vhost());
        arguments::check_browse(vhost.queue(&source), &consume.arguments)?;
        let consumer = self
            .sessions
            .new_browse_consumer(key, consume, &source, tag)?;
        self.request_for(key, &consumer)?;
        self.sessions.set_browse_consumer(key, consumer);
        Ok(())
    }

    /// Makes a browse consumer's next request, once its client has read the last results.
    pub(super) fn continue_browsing(&mut self, key: ChannelKey, number: u64) {
        if let Some(consumer) = self.sessions.browse_consumer(key, number).cloned() {
            if !self.sessions.has_credit(key) {
                self.cx.set_timer(PAUSE_MS, Timer::Browse(key, number));
            } else if let Err(error) = self.request_for(key, &consumer) {
                self.reply(ReplyTarget::Consumer(key, number), Err(error));
            }
        }
    }

    fn request_for(&mut self, key: ChannelKey, consumer: &BrowseConsumer) -> Result {
        let number = consumer.number();
        let reply = ReplyTarget::Consumer(key, number);
        let has_started = match consumer.next_request()? {
            BrowseRequest::Browse(browse) => self.browse(key, reply, &browse)?,
            BrowseRequest::Redrive(redrive) => self.redrive(key, reply, &redrive)?,
        };
        if !has_started {
            self.cx.set_timer(PAUSE_MS, Timer::Browse(key, number));
        }
        Ok(())
    }
}
