//! The optional limit on how long a delivery may stay unacknowledged.

use crate::core::timers::Timer;
use crate::core::{ChannelKey, Core, Millis, Refusal, Token};

const RUNS_PER_MS: u64 = 1000;

impl Core {
    /// Makes sure that a channel is looked at by `deadline`.
    pub(in crate::core) fn watch_acks(&mut self, key: ChannelKey, deadline: Millis) {
        let timer = &mut self.channels[key].ack_timer;
        let earliest = timer.map_or(deadline, |set| set.min(deadline));
        self.timers.reset(timer, Some(earliest), Timer::Acks(key));
    }

    /// Closes a channel that has held a delivery for too long, which gives all of them back.
    pub(in crate::core) fn check_acks(&mut self, key: ChannelKey) {
        let Some(channel) = self.channels.get_mut(key) else {
            return;
        };
        channel.ack_timer = None;
        match channel.unacked.first_deadline() {
            Some(deadline) if deadline <= self.now => {
                let reason = format!(
                    "delivery acknowledgement on channel {} timed out; see x-consumer-timeout",
                    channel.number
                );
                self.abort_channel(key, Token::default(), Refusal::precondition(reason));
            }
            Some(deadline) => {
                // Finding the first deadline takes a look at every run, so many of them make it rarer.
                let earliest = self.now + channel.unacked.runs() as u64 / RUNS_PER_MS;
                self.watch_acks(key, deadline.max(earliest));
            }
            None => {}
        }
    }
}
