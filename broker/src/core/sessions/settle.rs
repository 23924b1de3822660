//! Settles deliveries: acknowledges, rejects or requeues them.
//!
//! One request may cover millions, so it is done in pieces, and is offered again until all are done.

use std::ops::Range;

use super::unacked::DeliveryRange;
use super::{Channel, Resume, Sessions};
use crate::core::api::{Answer, BrokerError, ChannelKey, Result, Settlement, Tags};
use crate::core::queues::Queues;
use crate::core::step::{Context, Counted, Outcome, work};

/// Each requeued message may be a change of its own, so this many at most are one piece.
const REQUEUED_TOGETHER: u64 = 256;

fn unknown(tag: u64) -> BrokerError {
    BrokerError::precondition(format_args!("unknown delivery tag {tag}"))
}

impl Channel {
    /// Takes out the first deliveries within `tags`, as many as are settled together.
    #[inline]
    pub(super) fn take_piece(
        &mut self,
        tags: &Range<u64>,
        settlement: Settlement,
        cx: &Context,
    ) -> Option<(u64, DeliveryRange)> {
        cx.work.add(work::CHANGE);
        let most = match settlement {
            Settlement::Ack | Settlement::Reject => u64::MAX,
            Settlement::Requeue | Settlement::Fail => REQUEUED_TOGETHER,
        };
        self.unacked.take_first(tags, most)
    }
}

impl Sessions {
    /// With `at_once`, it does not wait for the commit of the channel's transaction.
    pub(crate) fn settle(
        &mut self,
        key: ChannelKey,
        (tags, settlement): (&Tags, Settlement),
        at_once: bool,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result<Outcome> {
        let channel = &mut self.channels[key];
        // What is delivered while the request is under way is no part of it.
        let (earlier, end) = match channel.resume.take() {
            Some(Resume::Settlement { done, end }) => (done, end),
            _ => (0, channel.unacked.last_tag() + 1),
        };
        self.unblocked.extend((earlier > 0).then_some(key));
        let span = match *tags {
            Tags::Through(tag) if !channel.unacked.contains(tag) => return Err(unknown(tag)),
            Tags::Through(tag) => 0..tag + 1,
            _ => 0..end,
        };
        let (ranges, needs_each) = match tags {
            Tags::Each(range) => (std::slice::from_ref(range), true),
            Tags::Listed(ranges) => (&ranges[..], true),
            Tags::Through(_) | Tags::All => (std::slice::from_ref(&span), false),
        };
        if earlier > 0 && Queues::is_store_behind(cx) {
            channel.resume = Some(Resume::Settlement { done: earlier, end });
            return Ok(Outcome::stall(channel.connection, cx));
        }
        // Counts the tags in `ranges` that have been passed.
        let mut done = 0;
        for range in ranges {
            if range.is_empty() {
                return Err(unknown(range.start));
            }
            let skipped = earlier.saturating_sub(done).min(range.end - range.start);
            let mut rest = range.start + skipped..range.end;
            done += skipped;
            while !rest.is_empty() {
                let channel = &mut self.channels[key];
                if done > earlier && !cx.work.allows_settling() {
                    channel.resume = Some(Resume::Settlement { done, end });
                    cx.effects.input.push(channel.connection);
                    return Ok(Outcome::Retry);
                }
                if needs_each && !channel.unacked.contains(rest.start) {
                    return Err(unknown(rest.start));
                }
                let Some((tag, piece)) = channel.take_piece(&rest, settlement, cx) else {
                    break;
                };
                done += tag + piece.len() - rest.start;
                rest.start = tag + piece.len();
                if at_once || channel.transaction.is_none() {
                    self.apply_settlement(key, piece, settlement, queues, cx);
                } else {
                    channel.hold_settlement(tag, piece, settlement)?;
                }
            }
        }
        Ok(Outcome::now(Answer::Done))
    }

    pub(super) fn apply_settlement(
        &mut self,
        key: ChannelKey,
        range: DeliveryRange,
        settlement: Settlement,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let acked = range.len() * u64::from(settlement == Settlement::Ack);
        self.channels[key].meter.add(Counted::Ack, acked, cx.now);
        if let Some(consumer) = range.consumer {
            if let Some(running) = self.consumers.get_mut(consumer) {
                running.meter.add(Counted::Ack, acked, cx.now);
                running.settled_at = Some(cx.uptime);
            }
            self.release_prefetch(key, consumer, range.len(), queues);
        }
        let each = (0..range.len()).map(|offset| range.part(offset..offset + 1).messages());
        if let Some(batch) = queues.settle(range.queue, (range.messages(), each), settlement, cx) {
            self.connections[self.channels[key].connection].written = batch;
        }
    }
}
