//! What a commit changes, in the form in which it is logged, applied and replayed.
//!
//! A change names every position and sequence explicitly. Replay therefore computes nothing and is
//! idempotent, and a lost commit does not shift the positions of later commits.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::format::{Malformed, get_count, get_list, get_text, put_bytes, put_list};
use crate::segment::footprint;
use crate::{LaneId, Position, QueueId, Sequence};

#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    /// The sequence of the append whose `order` is 0.
    pub first_sequence: Sequence,
    pub creates: Vec<(QueueId, Arc<str>)>,
    /// One entry per lane.
    pub lanes: Vec<LaneChange>,
    pub drops: Vec<QueueId>,
    /// Empty if the commit has no [attachment](crate::Attachment).
    pub attachment: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct LaneChange {
    pub lane: LaneId,
    /// The position of the first of `slots`.
    pub first: Position,
    pub slots: Vec<Slot>,
    pub removes: Vec<Range<Position>>,
    pub delivery_mark: Option<Position>,
    pub counter: Option<u64>,
    pub attempts: Vec<(Range<Position>, u32)>,
}

/// The location of one appended record in its commit's payload buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    /// The record's index among the commit's appends.
    pub order: u32,
    pub offset: u32,
    pub length: u32,
}

impl Slot {
    #[inline]
    pub(crate) fn bytes(self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.length as usize
    }
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.only_removes()
    }

    /// Whether the commit only removes records, or sets counters and attempt counts. Callers seldom
    /// wait for such a commit.
    pub(crate) fn only_removes(&self) -> bool {
        let only_removes =
            |change: &LaneChange| change.slots.is_empty() && change.delivery_mark.is_none();
        self.creates.is_empty()
            && self.drops.is_empty()
            && self.attachment.is_empty()
            && self.lanes.iter().all(only_removes)
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.lanes.iter().flat_map(|change| &change.slots)
    }

    /// The disk space that the appended records take in segments.
    pub(crate) fn footprint(&self) -> u64 {
        self.slots()
            .map(|slot| footprint(slot.length as usize, 1))
            .sum()
    }

    /// The sequence after those of the appended records.
    pub(crate) fn end_sequence(&self) -> Sequence {
        let last = self.lanes.iter().filter_map(|change| change.slots.last());
        let appends = last.map(|slot| u64::from(slot.order) + 1).max();
        Sequence(self.first_sequence.0 + appends.unwrap_or(0))
    }

    pub(crate) fn encoded_bytes(&self) -> usize {
        let creates: usize = self.creates.iter().map(|(_, name)| 12 + name.len()).sum();
        let lanes: usize = self.lanes.iter().map(LaneChange::encoded_bytes).sum();
        20 + creates + lanes + 8 * self.drops.len() + self.attachment.len()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.first_sequence.0);
        put_list(out, &self.creates, |out, (queue, name)| {
            out.put_u64_le(queue.0);
            put_bytes(out, name.as_bytes());
        });
        put_list(out, &self.lanes, |out, change| change.encode(out));
        put_list(out, &self.drops, |out, queue| out.put_u64_le(queue.0));
        out.put_slice(&self.attachment);
    }

    pub(crate) fn decode(mut input: &[u8], payload_bytes: usize) -> Result<Self, Malformed> {
        let input = &mut input;
        Ok(Self {
            first_sequence: Sequence(get_count(input)?),
            creates: get_list(input, |input| {
                Ok((get_queue(input)?, get_text(input)?.into()))
            })?,
            lanes: get_list(input, |input| LaneChange::decode(input, payload_bytes))?,
            drops: get_list(input, get_queue)?,
            attachment: input.to_vec(),
        })
    }
}

fn get_queue(input: &mut &[u8]) -> Result<QueueId, Malformed> {
    Ok(QueueId::durable(input.try_get_u64_le()?))
}

impl LaneChange {
    pub(crate) fn new(lane: LaneId) -> Self {
        Self {
            lane,
            first: Position::MIN,
            slots: Vec::new(),
            removes: Vec::new(),
            delivery_mark: None,
            counter: None,
            attempts: Vec::new(),
        }
    }

    pub(crate) fn appended(&self) -> Range<Position> {
        self.first..self.first + self.slots.len() as u64
    }

    fn encoded_bytes(&self) -> usize {
        38 + 12 * self.slots.len()
            + 16 * self.removes.len()
            + 8 * (usize::from(self.delivery_mark.is_some()) + usize::from(self.counter.is_some()))
            + 20 * self.attempts.len()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.lane.queue.0);
        out.put_u16_le(self.lane.number);
        out.put_u64_le(self.first.0);
        put_list(out, &self.slots, |out, slot| {
            out.extend_from_slice(
                [slot.order, slot.offset, slot.length]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
        });
        let put_range = |out: &mut Vec<u8>, range: &Range<Position>| {
            out.put_u64_le(range.start.0);
            out.put_u64_le(range.end.0);
        };
        put_list(out, &self.removes, put_range);
        put_list(out, self.delivery_mark, |out, mark| out.put_u64_le(mark.0));
        put_list(out, self.counter, |out, counter| out.put_u64_le(counter));
        put_list(out, &self.attempts, |out, (range, count)| {
            put_range(out, range);
            out.put_u32_le(*count);
        });
    }

    fn decode(input: &mut &[u8], payload_bytes: usize) -> Result<Self, Malformed> {
        let position = |input: &mut &[u8]| Ok(Position(input.try_get_u64_le()?));
        let range = |input: &mut &[u8]| Ok(position(input)?..position(input)?);
        let slot = |input: &mut &[u8]| {
            let order = input.try_get_u32_le()?;
            let offset = input.try_get_u32_le()?;
            let slot = Slot {
                order,
                offset,
                length: input.try_get_u32_le()?,
            };
            (slot.bytes().end <= payload_bytes)
                .then_some(slot)
                .ok_or(Malformed)
        };
        Ok(Self {
            lane: get_queue(input)?.lane(input.try_get_u16_le()?),
            first: Position(get_count(input)?),
            slots: get_list(input, slot)?,
            removes: get_list(input, range)?,
            delivery_mark: get_list::<_, Vec<_>>(input, position)?.pop(),
            counter: get_list::<_, Vec<_>>(input, |input| Ok(input.try_get_u64_le()?))?.pop(),
            attempts: get_list(input, |input| Ok((range(input)?, input.try_get_u32_le()?)))?,
        })
    }
}
