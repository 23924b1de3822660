//! Appends records to a segment.

use std::io::IoSlice;

use super::record_header::RecordHeader;
use super::{FileHeader, Segment, SegmentId};
use crate::disk::{Access, Directory, File};
use crate::format;
use crate::{LaneId, Position, Result, Sequence};

const BUFFER_BYTES: usize = 256 << 10;

/// A payload of at least this size is written without being copied into the buffer.
const UNCOPIED_BYTES: usize = 32 << 10;

/// Writeback is started after each this many bytes, so that a WAL sync never waits behind a whole
/// segment.
const SENT_BYTES: u64 = 512 << 10;

pub(crate) struct Writer {
    file: File,
    /// Includes the records that are still in the buffer.
    segment: Segment,
    buffer: Vec<u8>,
    /// The offset up to which writeback has been started; `None` for a segment that will not be
    /// synced.
    sent: Option<u64>,
}

impl Writer {
    /// Starts an empty file.
    pub(crate) fn create(file: File, id: SegmentId, lane: LaneId, queue_name: &str) -> Self {
        let header = FileHeader {
            id,
            salt: format::new_salt(),
            lane,
            queue_name: queue_name.to_owned(),
        };
        let buffer = header.encode(format::FORMAT_VERSION);
        let segment = header.empty_segment();
        Self {
            file,
            segment,
            buffer,
            sent: lane.queue.is_durable().then_some(0),
        }
    }

    /// Reopens a segment for appending; `None` if its file is missing or too short.
    pub(crate) fn resume(
        dir: &Directory,
        is_durable: bool,
        segment: &Segment,
    ) -> Result<Option<Self>> {
        let Some(file) = segment.open(dir, Access::Write)? else {
            return Ok(None);
        };
        let length = file.length()?;
        if length > segment.bytes.end {
            // Discard what an unfinished checkpoint appended.
            file.truncate(segment.bytes.end)?;
        }
        Ok((length >= segment.bytes.end).then(|| Self {
            file,
            segment: segment.clone(),
            buffer: Vec::new(),
            sent: is_durable.then_some(segment.bytes.end),
        }))
    }

    pub(crate) fn length(&self) -> u64 {
        self.segment.bytes.end
    }

    #[inline]
    pub(crate) fn push(
        &mut self,
        position: Position,
        sequence: Sequence,
        payload: &[u8],
        payload_crc: u32,
    ) -> Result<()> {
        let header = RecordHeader {
            length: payload.len() as u32,
            position,
            sequence,
            payload_crc,
        };
        let segment = &mut self.segment;
        self.buffer
            .extend_from_slice(&header.encode(segment.salt, segment.bytes.end));
        if segment.records == 0 {
            segment.positions.start = position;
        }
        segment.positions.end = position + 1;
        segment.records += 1;
        segment.bytes.end += header.record_bytes();
        if payload.len() >= UNCOPIED_BYTES || self.buffer.len() + payload.len() >= BUFFER_BYTES {
            return self.write_out(payload);
        }
        self.buffer.extend_from_slice(payload);
        Ok(())
    }

    /// Writes what is buffered. The caller syncs the file.
    pub(crate) fn finish(mut self) -> Result<(Segment, File)> {
        self.write_out(&[])?;
        Ok((self.segment, self.file))
    }

    fn write_out(&mut self, payload: &[u8]) -> Result<()> {
        let offset = self.length() - (self.buffer.len() + payload.len()) as u64;
        self.file.write_parts(
            offset,
            &mut [IoSlice::new(&self.buffer), IoSlice::new(payload)],
        )?;
        self.buffer.clear();
        // A flush keeps its CPU for milliseconds. The threads that confirm must not wait that long.
        std::thread::yield_now();
        if self
            .sent
            .is_some_and(|sent| sent + SENT_BYTES <= self.length())
        {
            self.file.start_sync();
            self.sent = Some(self.length());
        }
        Ok(())
    }
}
