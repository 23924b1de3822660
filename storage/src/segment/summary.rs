//! Landmarks in a queue file, so that a read need not start at its first record.
//!
//! A summary is derived: reads extend it as they pass. It is saved for a file that is partly consumed,
//! and one that is missing or damaged only makes the first read scan further.

use bincode::config::{Config, standard};
use bincode::{Decode, Encode};

use super::{FileKind, Segment};
use crate::disk::{Access, File, Folder};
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

/// The landmarks in a file; `None` if it is damaged, or another segment's.
fn read(file: &File, segment: &Segment) -> Result<Option<Vec<Landmark>>> {
    let bytes = file.read_whole()?;
    Ok(
        format::unwrap(MAGIC, &bytes, file.path())?.and_then(|body| {
            let ((salt, landmarks), _): ((u64, _), _) =
                bincode::decode_from_slice(body, config()).ok()?;
            (salt == segment.salt).then_some(landmarks)
        }),
    )
}

pub(crate) fn is_intact(file: &File, segment: &Segment) -> Result<bool> {
    Ok(read(file, segment)?.is_some())
}

impl Summary {
    pub(super) fn load(folder: &Folder, segment: &Segment) -> Result<Self> {
        let mut summary = Self::default();
        if segment.may_have_summary()
            && let Some(file) =
                folder.open(&segment.id.file_name(FileKind::Summary), Access::Read)?
            && let Some(landmarks) = read(&file, segment)?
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
