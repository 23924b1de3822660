//! The file header that a segment starts with, in two copies. It identifies the segment without the
//! manifest.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::{MAGIC, Segment, SegmentId};
use crate::disk::File;
use crate::format::{
    self, BLOCK_BYTES, CONTAINER_BYTES, Malformed, get_count, get_text, put_bytes,
};
use crate::{LaneId, Position, QueueId, Result};

#[derive(Clone)]
pub(crate) struct FileHeader {
    pub id: SegmentId,
    pub salt: u64,
    pub lane: LaneId,
    pub queue_name: String,
}

impl FileHeader {
    /// Encodes both copies, as a release of this format version writes them.
    pub(crate) fn encode(&self, version: u32) -> Vec<u8> {
        let copy = format::wrap_as(version, MAGIC, |out| {
            for field in [self.id.0, self.salt, self.lane.queue.0] {
                out.put_u64_le(field);
            }
            out.put_u16_le(self.lane.number);
            put_bytes(out, self.queue_name.as_bytes());
        });
        copy.repeat(2)
    }

    /// Reads whichever copy is intact.
    pub(crate) fn read(file: &File) -> Result<Option<Self>> {
        let start = file.read(0, BLOCK_BYTES as usize)?;
        for offset in (0..start.len()).filter(|&offset| start[offset] == MAGIC[0]) {
            // The second copy directly follows the first. A header anywhere else is part of a
            // payload.
            let in_place = |length: usize| offset == 0 || offset == CONTAINER_BYTES + length;
            match format::unwrap(MAGIC, &start[offset..], file.path()) {
                Ok(Some(body)) if in_place(body.len()) => return Ok(Self::decode(body).ok()),
                Err(error) if offset == 0 => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    fn decode(mut input: &[u8]) -> Result<Self, Malformed> {
        Ok(Self {
            id: SegmentId(get_count(&mut input)?),
            salt: input.try_get_u64_le()?,
            lane: QueueId::durable(input.try_get_u64_le()?).lane(input.try_get_u16_le()?),
            queue_name: get_text(&mut input)?,
        })
    }

    /// Describes a segment that holds only this file header.
    pub(crate) fn empty_segment(&self) -> Segment {
        let start = self.encode(format::FORMAT_VERSION).len() as u64;
        Segment {
            id: self.id,
            salt: self.salt,
            positions: Position::MIN..Position::MIN,
            records: 0,
            bytes: start..start,
            dead_bytes: 0,
            sparse_index: Arc::default(),
        }
    }
}
