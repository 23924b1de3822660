//! A channel's delivery tags, and the deliveries that are not acknowledged yet.

use std::collections::BTreeMap;
use std::ops::Range;

use mq_storage::Position;

use super::backlog::LaneIndex;
use super::{ConsumerKey, QueueKey};

/// Deliveries with consecutive tags, of consecutive messages. Most are part of a long run, so holding
/// a million costs little, and acknowledging them one by one allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub queue: QueueKey,
    pub lane: LaneIndex,
    pub positions: Range<Position>,
    /// `None` if they were pulled.
    pub consumer: Option<ConsumerKey>,
}

impl Run {
    pub(super) fn len(&self) -> u64 {
        self.positions.end - self.positions.start
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    last_tag: u64,
    /// By the tag after a run's last, which stays the same while its front is acknowledged.
    runs: BTreeMap<u64, Run>,
}

impl Unacked {
    #[inline]
    pub(super) fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    /// Holds the deliveries that were given the latest tags.
    pub(super) fn hold(&mut self, mut run: Run) {
        let end = self.last_tag + 1;
        if let Some(last) = self.runs.last_entry()
            && *last.key() == end - run.len()
            && *last.get()
                == (Run {
                    positions: last.get().positions.start..run.positions.start,
                    ..run.clone()
                })
        {
            run.positions.start = last.remove().positions.start;
        }
        self.runs.insert(end, run);
    }

    pub(super) fn contains(&self, tag: u64) -> bool {
        self.runs
            .range(tag.saturating_add(1)..)
            .next()
            .is_some_and(|(end, run)| (end - run.len()..*end).contains(&tag))
    }

    /// Takes out the first run that lies within `tags`, and returns it with its first tag.
    pub(super) fn take_first(&mut self, tags: &Range<u64>) -> Option<(u64, Run)> {
        let (&end, run) = self.runs.range_mut(tags.start.checked_add(1)?..).next()?;
        let (whole, start) = (run.clone(), end - run.len());
        let taken = start.max(tags.start)..end.min(tags.end);
        if taken.is_empty() {
            return None;
        }
        let position = |tag: u64| whole.positions.start + (tag - start);
        if taken.end < end {
            run.positions.start = position(taken.end);
        } else {
            self.runs.remove(&end);
        }
        if start < taken.start {
            self.runs.insert(
                taken.start,
                Run {
                    positions: position(start)..position(taken.start),
                    ..whole
                },
            );
        }
        Some((
            taken.start,
            Run {
                positions: position(taken.start)..position(taken.end),
                ..whole
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_what_a_map_of_single_tags_would() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut unacked, mut model, mut next) =
                (Unacked::default(), BTreeMap::new(), [Position(0); 2]);
            for _ in 0..60 {
                let (lane, count, held) = (random.usize(..2), random.u64(1..6), random.u8(..4) > 0);
                let positions = next[lane]..next[lane] + count;
                next[lane] = positions.end + u64::from(random.u8(..4) == 0);
                let lane = LaneIndex(lane as u16);
                let tags: Vec<_> = (0..count)
                    .map(|n| (unacked.next_tag(), (lane, positions.start + n)))
                    .collect();
                if held {
                    model.extend(tags);
                    unacked.hold(Run {
                        queue: QueueKey::default(),
                        lane,
                        positions,
                        consumer: None,
                    });
                }

                let start = random.u64(..=unacked.last_tag);
                let tags = start..start + random.u64(..6);
                assert_eq!(unacked.contains(start), model.contains_key(&start));
                let taken =
                    std::iter::from_fn(|| unacked.take_first(&tags)).flat_map(|(tag, run)| {
                        (0..run.len()).map(move |n| (tag + n, (run.lane, run.positions.start + n)))
                    });
                assert_eq!(
                    taken.collect::<Vec<_>>(),
                    model
                        .extract_if(tags.clone(), |_, _| true)
                        .collect::<Vec<_>>()
                );
            }
        }
    }
}
