//! What the commits that a salvage finds say about a lane's other records.

use std::ops::Range;

use crate::Position;

/// Its ranges may span all that the lane has ever had. So they are kept as they come: a
/// [`Positions`](crate::Positions) takes memory by the length of every range but its last.
#[derive(Default)]
pub(super) struct Trail {
    /// Positions that later commits show to have been appended by a lost one.
    pub skipped: Vec<Range<Position>>,
    /// What the commits removed, of which the flags may not know yet.
    pub removed: Vec<Range<Position>>,
}

impl Trail {
    /// How many of the skipped positions were not removed.
    pub(super) fn lost(&self) -> u64 {
        covered([&self.skipped[..], &self.removed].concat()) - covered(self.removed.clone())
    }
}

/// How many positions lie in any of the ranges.
fn covered(mut ranges: Vec<Range<Position>>) -> u64 {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut count, mut reach) = (0, Position::MIN);
    for range in ranges {
        count += range.end - range.start.max(reach);
        reach = reach.max(range.end);
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_lost_once_however_often_it_was_skipped_unless_it_was_removed() {
        let far = 1 << 50;
        let ranges = |ends: &[(u64, u64)]| {
            Vec::from_iter(
                ends.iter()
                    .map(|&(start, end)| Position(start)..Position(end)),
            )
        };
        let trail = Trail {
            skipped: ranges(&[(0, far), (5, far + 2), (far + 9, far + 10)]),
            removed: ranges(&[
                (far - 4, far - 2),
                (0, 3),
                (1, 2),
                (far + 1, far + 5),
                (8, 6),
            ]),
        };
        assert_eq!(trail.lost(), far + 3 - 6);
    }
}
