//! Counts of what happens to messages, and their recent rates. Nothing ticks while nothing happens.

use crate::core::Millis;

/// A rate is taken over the last one to two windows.
const WINDOW_MS: u64 = 2500;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Counted {
    Publish,
    /// By push or by pull.
    Deliver,
    Redeliver,
    Ack,
    /// A message has left a queue, in any way.
    Leave,
    /// A message went to no queue, and its publisher asked to get it back.
    ReturnUnroutable,
    DropUnroutable,
}

type Counts = [u64; 7];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    totals: Counts,
    window_end: Millis,
    /// The totals at the start of this window, and of the one before.
    at_start: Counts,
    at_previous_start: Counts,
}

impl Meter {
    #[inline]
    pub(crate) fn add(&mut self, what: Counted, count: u64, now: Millis) {
        if !self.is_current(now) {
            self.roll(now);
        }
        self.totals[what as usize] += count;
    }

    #[inline]
    pub(crate) fn total(&self, what: Counted) -> u64 {
        self.totals[what as usize]
    }

    /// One meter that has counted what all of these have.
    pub(crate) fn sum(meters: impl IntoIterator<Item = Self>, now: Millis) -> Self {
        let mut sum = Self::default().at(now);
        for one in meters.into_iter().map(|meter| meter.at(now)) {
            for index in 0..sum.totals.len() {
                sum.totals[index] += one.totals[index];
                sum.at_start[index] += one.at_start[index];
                sum.at_previous_start[index] += one.at_previous_start[index];
            }
        }
        sum
    }

    /// The recent rate per second.
    pub(crate) fn rate(self, what: Counted, now: Millis) -> f64 {
        let recent = self.total(what) - self.at(now).at_previous_start[what as usize];
        recent as f64 * 1000.0 / (WINDOW_MS + now.0 % WINDOW_MS) as f64
    }

    fn at(mut self, now: Millis) -> Self {
        if !self.is_current(now) {
            self.roll(now);
        }
        self
    }

    /// The clock may also have been set back.
    #[inline]
    fn is_current(&self, now: Millis) -> bool {
        now < self.window_end && self.window_end <= now + WINDOW_MS
    }

    #[cold]
    fn roll(&mut self, now: Millis) {
        self.at_previous_start = if now < self.window_end + WINDOW_MS {
            self.at_start
        } else {
            self.totals
        };
        self.at_start = self.totals;
        self.window_end = Millis(now.0 - now.0 % WINDOW_MS + WINDOW_MS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_a_steady_rate_and_falls_to_zero_after_it() {
        let mut meter = Meter::default();
        for ms in (0..20_000).step_by(10) {
            if ms > 5000 {
                assert_eq!(meter.rate(Counted::Ack, Millis(ms)), 300.0);
                let both = Meter::sum([meter, meter], Millis(ms));
                assert_eq!(both.rate(Counted::Ack, Millis(ms)), 600.0);
            }
            meter.add(Counted::Ack, 3, Millis(ms));
        }
        assert_eq!(meter.total(Counted::Ack), 6000);
        assert_eq!(meter.rate(Counted::Ack, Millis(25_000)), 0.0);
        assert_eq!(meter.rate(Counted::Publish, Millis(20_000)), 0.0);
    }
}
