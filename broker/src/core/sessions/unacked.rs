//! A channel's delivery tags, and the deliveries that are not acknowledged yet.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use mq_storage::Position;

use crate::core::api::{ConsumerKey, QueueKey};
use crate::core::queues::{LaneIndex, MessageRange};
use crate::core::step::Uptime;

/// Deliveries with consecutive tags, of consecutive messages. Most are part of a long range, so holding
/// a million costs little, and acknowledging them one by one allocates nothing.
#[derive(Clone, Debug)]
pub(super) struct DeliveryRange {
    pub queue: QueueKey,
    pub lane: LaneIndex,
    pub positions: Range<Position>,
    pub sizes: Sizes,
    /// `None` if they were pulled.
    pub consumer: Option<ConsumerKey>,
    /// When the first was delivered. The others may be [a little later](Self::is_continued_by).
    pub delivered: Uptime,
    pub timeout: Timeout,
}

/// What tells by when deliveries must be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timeout {
    /// Their queue had no limit.
    Untimed,
    /// Their queue's limit, which counts from their delivery.
    OfQueue,
    /// Their consumer's own limit ends then.
    Own(Uptime),
}

/// The sizes of a range's bodies.
#[derive(Clone, Debug)]
pub(super) enum Sizes {
    All(u32),
    /// From this position on.
    Each(Position, Arc<[u32]>),
}

impl Sizes {
    pub(super) fn new(first: Position, sizes: &[u32]) -> Self {
        match sizes {
            [size, rest @ ..] if rest.iter().all(|other| other == size) => Self::All(*size),
            _ => Self::Each(first, sizes.into()),
        }
    }
}

impl DeliveryRange {
    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.positions.end - self.positions.start
    }

    #[inline]
    pub(super) fn messages(&self) -> MessageRange {
        let body_bytes = match &self.sizes {
            Sizes::All(size) => u64::from(*size) * self.len(),
            Sizes::Each(first, sizes) => {
                let own = &sizes[(self.positions.start - *first) as usize..][..self.len() as usize];
                own.iter().copied().map(u64::from).sum()
            }
        };
        MessageRange {
            lane: self.lane,
            positions: self.positions.clone(),
            body_bytes,
        }
    }

    /// The deliveries at these offsets.
    pub(super) fn part(&self, offsets: Range<u64>) -> Self {
        let first = self.positions.start;
        Self {
            positions: first + offsets.start..first + offsets.end,
            ..self.clone()
        }
    }

    /// Untimed deliveries share a range for about a second, and for longer the more `ranges` their
    /// channel has. So a client that never acknowledges costs little memory, however long it runs.
    fn is_continued_by(&self, next: &Self, ranges: usize) -> bool {
        let tolerance_ms = match self.timeout {
            Timeout::OfQueue => 0,
            Timeout::Untimed | Timeout::Own(_) => 1000 + 10 * ranges as u64,
        };
        let key = |range: &Self| (range.queue, range.lane, range.consumer, range.timeout);
        key(self) == key(next)
            && next.delivered <= self.delivered + tolerance_ms
            && self.positions.end == next.positions.start
            && matches!((&self.sizes, &next.sizes), (Sizes::All(one), Sizes::All(other)) if one == other)
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    last_tag: u64,
    len: u64,
    /// By the tag after a range's last, which stays the same while its front is acknowledged.
    ranges: BTreeMap<u64, DeliveryRange>,
}

impl Unacked {
    #[inline]
    pub(super) fn last_tag(&self) -> u64 {
        self.last_tag
    }

    /// Gives out the next tags, and returns the last of them.
    #[inline]
    pub(super) fn use_tags(&mut self, count: u64) -> u64 {
        self.last_tag += count;
        self.last_tag
    }

    /// Holds the deliveries that were given the latest tags.
    pub(super) fn hold(&mut self, mut range: DeliveryRange) {
        let end = self.last_tag + 1;
        self.len += range.len();
        let ranges = self.ranges.len();
        if let Some(last) = self.ranges.last_entry()
            && *last.key() == end - range.len()
            && last.get().is_continued_by(&range, ranges)
        {
            let first = last.remove();
            (range.positions.start, range.delivered) = (first.positions.start, first.delivered);
        }
        self.ranges.insert(end, range);
    }

    /// Undoes [`take_first`](Self::take_first).
    pub(super) fn put_back(&mut self, first_tag: u64, range: DeliveryRange) {
        self.len += range.len();
        self.ranges.insert(first_tag + range.len(), range);
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// The ranges that reach `tag` or lie behind it, each with its first tag.
    pub(super) fn starting_at(&self, tag: u64) -> impl Iterator<Item = (u64, &DeliveryRange)> {
        let ranges = self.ranges.range(tag.saturating_add(1)..);
        ranges.map(|(end, range)| (end - range.len(), range))
    }

    pub(super) fn ranges(&self) -> usize {
        self.ranges.len()
    }

    pub(super) fn contains(&self, tag: u64) -> bool {
        let next = self.starting_at(tag).next();
        next.is_some_and(|(first, _)| first <= tag)
    }

    /// Takes out the first range that lies within `tags`, up to `most` deliveries, and returns it with its
    /// first tag.
    pub(super) fn take_first(
        &mut self,
        tags: &Range<u64>,
        most: u64,
    ) -> Option<(u64, DeliveryRange)> {
        let (&end, range) = self.ranges.range_mut(tags.start.checked_add(1)?..).next()?;
        let (whole, start) = (range.clone(), end - range.len());
        let first = start.max(tags.start);
        let taken = first..end.min(tags.end).min(first.saturating_add(most));
        if taken.is_empty() {
            return None;
        }
        self.len -= taken.end - taken.start;
        let part = |tags: Range<u64>| whole.part(tags.start - start..tags.end - start);
        if taken.end < end {
            *range = part(taken.end..end);
        } else {
            self.ranges.remove(&end);
        }
        if start < taken.start {
            self.ranges.insert(taken.start, part(start..taken.start));
        }
        Some((taken.start, part(taken)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size_at(position: u64) -> u32 {
        (position / 7) as u32
    }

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
                    .map(|n| (unacked.use_tags(1), (lane, positions.start + n)))
                    .collect();
                if held {
                    model.extend(tags);
                    unacked.hold(DeliveryRange {
                        queue: QueueKey::default(),
                        lane,
                        sizes: Sizes::new(
                            positions.start,
                            &(positions.start.0..positions.end.0)
                                .map(size_at)
                                .collect::<Vec<_>>(),
                        ),
                        positions,
                        consumer: None,
                        delivered: Uptime(0),
                        timeout: Timeout::Untimed,
                    });
                }

                let start = random.u64(..=unacked.last_tag);
                let tags = start..start + random.u64(..6);
                assert_eq!(unacked.contains(start), model.contains_key(&start));
                let taken = std::iter::from_fn(|| unacked.take_first(&tags, 3))
                    .inspect(|(_, range)| {
                        assert_eq!(
                            range.messages().body_bytes,
                            (range.positions.start.0..range.positions.end.0)
                                .map(size_at)
                                .map(u64::from)
                                .sum::<u64>()
                        )
                    })
                    .flat_map(|(tag, range)| {
                        (0..range.len())
                            .map(move |n| (tag + n, (range.lane, range.positions.start + n)))
                    });
                assert_eq!(
                    taken.collect::<Vec<_>>(),
                    model
                        .extract_if(tags.clone(), |_, _| true)
                        .collect::<Vec<_>>()
                );
                assert_eq!(unacked.len(), model.len() as u64);
            }
        }
    }
}
