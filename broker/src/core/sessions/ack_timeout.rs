//! The optional limit on how long a delivery may stay unacknowledged.
//!
//! A queue's limit is looked up when it is checked, so a change of policy reaches the deliveries that
//! channels hold already.

use super::Sessions;
use super::unacked::{DeliveryRange, Timeout};
use crate::core::api::{BrokerError, ChannelKey, Token};
use crate::core::queues::Queues;
use crate::core::step::{Context, Timer, Uptime};

/// Finding a channel's first deadline takes a look at every range, so many of them make it rarer.
const RANGES_PER_MS: u64 = 1000;
const RANGES_PER_STEP: usize = 20_000;

/// How far the search for a channel's first deadline has got.
#[derive(Clone, Copy, Default)]
pub(super) struct AckScan {
    next_tag: u64,
    earliest: Option<Uptime>,
}

impl DeliveryRange {
    /// By when these deliveries must be acknowledged.
    pub(super) fn deadline(&self, queues: &Queues) -> Option<Uptime> {
        match self.timeout {
            Timeout::Own(deadline) => Some(deadline),
            Timeout::OfQueue => queues.get(self.queue)?.ack_deadline(Some(self.delivered)),
            Timeout::Untimed => queues.get(self.queue)?.ack_deadline(None),
        }
    }
}

impl Sessions {
    /// Makes sure that a channel is looked at by `deadline`.
    pub(super) fn watch_acks(&mut self, key: ChannelKey, deadline: Uptime, cx: &mut Context) {
        let channel = &mut self.channels[key];
        let timer = &mut channel.ack_timer;
        let earliest = timer.map_or(deadline, |set| set.min(deadline));
        cx.timers.reset(timer, Some(earliest), Timer::Acks(key));
        let scan = &mut channel.ack_scan;
        if scan.next_tag > 0 {
            scan.earliest = scan.earliest.into_iter().chain([deadline]).min();
        }
    }

    /// Called after a policy has changed some queue's limit.
    pub(crate) fn watch_all_acks(&mut self, cx: &mut Context) {
        let channels = self.channels.iter();
        let holding = channels.filter(|(_, one)| one.unacked.ranges() > 0);
        for key in holding.map(|(key, _)| key).collect::<Vec<_>>() {
            self.channels[key].ack_scan = AckScan::default();
            self.watch_acks(key, cx.uptime, cx);
        }
    }

    /// Closes a channel that has held a delivery for too long, which gives all of them back.
    pub(crate) fn check_acks(&mut self, key: ChannelKey, queues: &mut Queues, cx: &mut Context) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        channel.ack_timer = None;
        let mut scan = std::mem::take(&mut channel.ack_scan);
        let channel = &self.channels[key];
        let mut count = 0;
        let mut is_late = false;
        let ranges = channel.unacked.starting_at(scan.next_tag);
        for (tag, range) in ranges.take(RANGES_PER_STEP) {
            match range.deadline(queues) {
                Some(deadline) if deadline <= cx.uptime => is_late = true,
                deadline => scan.earliest = scan.earliest.into_iter().chain(deadline).min(),
            }
            scan.next_tag = tag + range.len();
            count += 1;
        }
        cx.work.add(count as u64);
        if is_late {
            let error = BrokerError::precondition(format_args!(
                "delivery acknowledgement on channel {} timed out; see x-consumer-timeout",
                channel.number
            ));
            self.abort_channel(key, Token::default(), error, queues, cx);
        } else if count == RANGES_PER_STEP {
            self.watch_acks(key, cx.uptime, cx);
            self.channels[key].ack_scan = scan;
        } else if let Some(deadline) = scan.earliest {
            let soonest = cx.uptime + channel.unacked.ranges() as u64 / RANGES_PER_MS;
            self.watch_acks(key, deadline.max(soonest), cx);
        }
    }
}
