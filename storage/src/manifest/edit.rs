//! The manifest's encoding: a series of *edits*, each of which lists only the queues that changed.
//!
//! The first edit lists every queue. A manifest of format 1 is one edit with fewer fields.

use bytes::{Buf, BufMut, Bytes};

use super::{Manifest, StoredLane, StoredQueue};
use crate::format::{Malformed, get_bytes, get_count, get_list, get_text, put_bytes, put_list};
use crate::index::LaneMetadata;
use crate::segment::{Segment, SegmentId};
use crate::wal::{Extent, Retained};
use crate::{Attachment, Attempts, CommitNumber, Position, Positions, QueueId, Sequence};

impl Manifest {
    /// Encodes the `changed` queues, the attachments after `attached`, and all other fields. Calls
    /// `measure` with the encoded size of each of those queues, which is 0 for a dropped one.
    pub(super) fn encode_edit(
        &self,
        changed: impl Iterator<Item = QueueId>,
        attached: CommitNumber,
        out: &mut Vec<u8>,
        mut measure: impl FnMut(QueueId, usize),
    ) {
        for field in [
            self.generation,
            self.replay_after.index.next().0,
            self.synced.0,
            self.next_queue,
            self.next_sequence.0,
            self.next_segment.0,
        ] {
            out.put_u64_le(field);
        }
        put_list(out, &self.wal, |out, extent| extent.encode(out));
        put_list(out, &self.garbage, |out, id| out.put_u64_le(id.0));
        let mut dropped = Vec::new();
        let present = changed.filter_map(|id| {
            let queue = self.queues.get(&id);
            dropped.extend(queue.is_none().then_some(id));
            Some((id, queue?))
        });
        put_list(out, present, |out, (id, queue)| {
            let start = out.len();
            out.put_u64_le(id.0);
            put_bytes(out, queue.name.as_bytes());
            put_list(out, &queue.lanes, |out, lane| lane.encode(out));
            measure(id, out.len() - start);
        });

        put_list(out, dropped, |out, id| {
            out.put_u64_le(id.0);
            measure(id, 0);
        });
        for field in [
            self.replay_after.term,
            self.applied.index.0,
            self.applied.term,
            self.attachments.last_released().0,
        ] {
            out.put_u64_le(field);
        }
        out.put_u8(self.is_replicated.into());
        put_list(out, &self.retained, |out, extent| extent.encode(out));
        put_list(out, self.attachments.after(attached), |out, attachment| {
            out.put_u64_le(attachment.commit.0);
            put_bytes(out, &attachment.bytes);
        });
    }

    pub(super) fn from_edits(mut input: &[u8], version: u32) -> Result<Self, Malformed> {
        let mut manifest = Self::default();
        loop {
            manifest.apply_edit(&mut input, version)?;
            if version == 1 || input.is_empty() {
                return Ok(manifest);
            }
        }
    }

    fn apply_edit(&mut self, input: &mut &[u8], version: u32) -> Result<(), Malformed> {
        self.generation = get_count(input)?;
        self.replay_after.index = CommitNumber(get_count(input)?.checked_sub(1).ok_or(Malformed)?);
        self.synced = CommitNumber(get_count(input)?);
        self.next_queue = input.try_get_u64_le()?;
        self.next_sequence = Sequence(get_count(input)?);
        self.next_segment = SegmentId(get_count(input)?);
        self.wal = get_list(input, |input| Extent::decode(input, version))?;
        self.garbage = get_list(input, |input| Ok(SegmentId(input.try_get_u64_le()?)))?;
        get_list::<_, ()>(input, |input| {
            let id = QueueId::durable(input.try_get_u64_le()?);
            let name = get_text(input)?.into();
            let mut lanes: Vec<_> = get_list(input, StoredLane::decode)?;
            lanes.shrink_to_fit();
            self.queues.insert(id, StoredQueue { name, lanes });
            Ok(())
        })?;
        if version == 1 {
            self.applied.index = self.synced;
            return Ok(());
        }

        get_list::<_, ()>(input, |input| {
            self.queues
                .remove(&QueueId::durable(input.try_get_u64_le()?));
            Ok(())
        })?;
        self.replay_after.term = input.try_get_u64_le()?;
        self.applied.index = CommitNumber(get_count(input)?);
        self.applied.term = input.try_get_u64_le()?;
        self.attachments.release(CommitNumber(get_count(input)?));
        self.is_replicated = input.try_get_u8()? != 0;
        self.retained = get_list(input, Retained::decode)?;
        get_list(input, |input| {
            let commit = CommitNumber(get_count(input)?);
            let bytes = Bytes::copy_from_slice(get_bytes(input)?);
            self.attachments.push(Attachment { commit, bytes });
            Ok(())
        })
    }
}

impl StoredLane {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u16_le(self.number);
        out.put_u64_le(self.end.0);
        out.put_u64_le(self.metadata.delivery_mark.0);
        out.put_u64_le(self.metadata.counter);
        self.metadata.attempts.encode(out);
        self.live.encode(out);
        self.flagged.encode(out);
        put_list(out, &self.segments, |out, segment| segment.encode(out));
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut lane = Self {
            number: input.try_get_u16_le()?,
            end: Position(input.try_get_u64_le()?),
            metadata: LaneMetadata {
                delivery_mark: Position(input.try_get_u64_le()?),
                counter: input.try_get_u64_le()?,
                attempts: Attempts::decode(input)?,
            },
            live: Positions::decode(input)?,
            flagged: Positions::decode(input)?,
            segments: get_list(input, Segment::decode)?,
        };
        lane.segments.shrink_to_fit();
        Ok(lane)
    }
}
