//! Figures over time, in bounded memory.

use std::collections::VecDeque;

/// Points with straight lines between them. Times are milliseconds since the history began.
pub(super) struct Series<const N: usize>(VecDeque<(u64, [u64; N])>);

impl<const N: usize> Default for Series<N> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<const N: usize> Series<N> {
    /// Adds a point, and forgets what lies before `start`. Figures that stay the same take two points.
    /// Beyond `max_points`, every other point is dropped, so older times get coarser.
    pub(super) fn push(&mut self, time: u64, values: [u64; N], start: u64, max_points: usize) {
        let points = &mut self.0;
        if points.len() >= 2 && points.iter().rev().take(2).all(|(_, last)| *last == values) {
            points.pop_back();
        }
        if points.len() >= max_points {
            let mut index = 0..;
            points.retain(|_| index.next().is_some_and(|index| index % 2 == 0));
        }
        points.push_back((time, values));
        while points.get(1).is_some_and(|&(second, _)| second <= start) {
            points.pop_front();
        }
        if points.capacity() > 4 * points.len() {
            points.shrink_to_fit();
        }
    }

    pub(super) fn is_flat(&self) -> bool {
        self.0.len() <= 2
    }

    pub(super) fn last_time(&self) -> Option<u64> {
        Some(self.0.back()?.0)
    }

    /// Zeroes before the first point, and after the last.
    pub(super) fn at(&self, time: u64) -> [u64; N] {
        let next = self.0.partition_point(|&(at, _)| at < time);
        match (
            next.checked_sub(1).map(|index| self.0[index]),
            self.0.get(next),
        ) {
            (_, Some(&(end, values))) if end == time => values,
            (Some((start, from)), Some(&(end, to))) => std::array::from_fn(|index| {
                let change = i128::from(to[index]) - i128::from(from[index]);
                let part = change * i128::from(time - start) / i128::from(end - start);
                from[index].saturating_add_signed(part as i64)
            }),
            _ => [0; N],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_that_stay_the_same_take_two_points_and_a_later_change_stays_steep() {
        let mut series = Series::default();
        (1..=1000).for_each(|tick| series.push(tick * 10, [7], 0, 100));
        assert!(series.is_flat());
        series.push(10_010, [3], 0, 100);
        let values = [0, 10, 5000, 10_000, 10_005, 10_010].map(|time| series.at(time)[0]);
        assert_eq!(values, [0, 7, 7, 7, 5, 3]);
    }

    #[test]
    fn a_thinned_series_keeps_its_span_and_a_steady_rate() {
        for max_points in [4, 5, 50, 1000] {
            let mut series = Series::default();
            for tick in 0..5000_u64 {
                series.push(tick, [3 * tick], tick.saturating_sub(700), max_points);
                assert!(series.0.len() <= max_points.min(702));
            }
            (4299..5000).for_each(|time| assert_eq!(series.at(time), [3 * time]));
        }
    }
}
