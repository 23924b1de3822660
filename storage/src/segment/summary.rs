//! Landmarks in a queue file, so that a read need not start at its first record.
//!
//! A summary is derived: reads extend it as they pass. It is saved for a file that is partly consumed,
//! and one that is missing or damaged only makes the first read scan further.

use bincode::config::{Config, standard};
use bincode::{Decode, Encode};

use super::{FileKind, Segment};
use crate::disk::{Access, Folder};
use crate::format::{self, Magic};
use crate::{Position, Result};

const MAGIC: &Magic = b"mq-summa";

/// The least distance between two landmarks.
pub(super) const STRIDE_BYTES: u64 = 64 << 10;

fn config() -> impl Config {
    standard().with_limit::<{ 16 << 20 }>()
}

/// No record before `offset` has this position or a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Landmark {
    pub position: u64,
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Summary {
    landmarks: Vec<Landmark>,
    /// Where the last read stopped, which is where the next one usually starts.
    pub resume: Landmark,
}

impl Summary {
    pub(super) fn load(folder: &Folder, segment: &Segment) -> Result<Self> {
        let mut summary = Self::default();
        if segment.bytes.end > STRIDE_BYTES
            && let Some(file) =
                folder.open(&segment.id.file_name(FileKind::Summary), Access::Read)?
            && let Some(body) = format::unwrap(MAGIC, &file.read_whole()?, file.path())?
            && let Ok(((salt, landmarks), _)) =
                bincode::decode_from_slice::<(u64, Vec<Landmark>), _>(body, config())
            && salt == segment.salt
        {
            summary.landmarks = landmarks;
            // A crash may have cut the file back since.
            summary
                .landmarks
                .retain(|landmark| landmark.offset < segment.bytes.end);
        }
        Ok(summary)
    }

    /// The file's contents; `None` if there is nothing worth saving.
    pub(super) fn encode(&self, segment: &Segment) -> Option<Vec<u8>> {
        let body = bincode::encode_to_vec((segment.salt, &self.landmarks), config()).ok()?;
        (!self.landmarks.is_empty()).then(|| format::wrap(MAGIC, |out| out.extend(body)))
    }

    /// The furthest known offset from which a scan finds `position`.
    pub(super) fn seek(&self, position: Position) -> u64 {
        let before = &self.landmarks[..self
            .landmarks
            .partition_point(|landmark| landmark.position <= position.0)];
        let resume = Some(&self.resume).filter(|resume| resume.position <= position.0);
        before
            .last()
            .into_iter()
            .chain(resume)
            .map(|landmark| landmark.offset)
            .max()
            .unwrap_or(0)
    }

    /// Notes a record that a scan has passed.
    pub(super) fn note(&mut self, landmark: Landmark) {
        if landmark.offset >= self.landmarks.last().map_or(0, |last| last.offset) + STRIDE_BYTES {
            self.landmarks.push(landmark);
        }
    }
}
