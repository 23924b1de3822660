//! Verifies one segment: its file headers, every record and flag, and its sparse index.

use std::ops::Range;

use super::finding::{Findings, WHOLE};
use super::{Cost, open_listed};
use crate::disk::{Access, Directory};
use crate::manifest::StoredLane;
use crate::segment::{
    self, FLAG_DEAD, FLAG_LIVE, FLAG_OFFSET, FileHeader, FileKind, Reader, Segment,
};
use crate::{Position, Positions, Result, Sequence, format};

/// Bounds the findings per segment. Further damage is merged into the last finding.
const MOST_HOLES: usize = 32;

/// A segment to verify.
pub(super) struct Task<'a> {
    pub header: FileHeader,
    /// The manifest's description of the segment. Without a manifest, a description that covers
    /// whatever the file holds.
    pub segment: Segment,
    /// The name of the file that holds the segment, which may be the wrong name; `None` if the file
    /// is missing.
    pub name: Option<String>,
    /// `None` without a manifest, when only the flags say what is live.
    pub known: Option<Known<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub checkpointed: &'a StoredLane,
    /// The live set after replaying the WAL.
    pub live: &'a Positions,
}

/// A segment that has been verified.
pub(super) struct Source {
    pub segment: Segment,
    pub name: Option<String>,
    /// Its intact live records.
    pub holds: Positions,
    /// Its intact removed records.
    pub dead: Positions,
    pub reclaimable_bytes: u64,
    pub next_sequence: Sequence,
    pub is_damaged: bool,
}

/// Bytes that hold no intact record, and the positions that they may have held.
type Hole = (Range<u64>, Range<Position>);

impl Task<'_> {
    pub(super) fn run(self, dir: &Directory) -> Result<(Source, Findings)> {
        let mut findings = Findings::default();
        let mut source = Source {
            segment: self.segment.clone(),
            name: self.name.clone(),
            holds: Positions::default(),
            dead: Positions::default(),
            reclaimable_bytes: 0,
            next_sequence: Sequence::default(),
            is_damaged: false,
        };
        let own_name = self.segment.id.file_name(FileKind::Records);
        match &self.name {
            Some(name) => {
                if *name != own_name {
                    let problem = format!("its contents are under the name {name}");
                    findings.report(dir, &own_name, WHOLE, problem, Cost::Nothing);
                }
                self.verify(dir, name, &mut source, &mut findings)?;
            }
            None => {
                let cost = self.cost(&source, self.segment.positions.clone());
                findings.report(dir, &own_name, WHOLE, "the file is missing", cost);
            }
        }
        self.verify_sparse_index(dir, &mut findings)?;
        source.is_damaged = !findings.list().is_empty();
        source.holds.shrink();
        source.dead.shrink();
        Ok((source, findings))
    }

    fn verify(
        &self,
        dir: &Directory,
        name: &str,
        source: &mut Source,
        findings: &mut Findings,
    ) -> Result<()> {
        let file = open_listed(dir, name)?;
        let segment = &self.segment;
        let contents = file.view()?;
        let length = contents.len() as u64;
        let first_wrong = format::VERSIONS.map(|version| {
            let headers = self.header.encode(version);
            (0..headers.len()).find(|&at| contents.get(at) != Some(&headers[at]))
        });
        if !first_wrong.contains(&None)
            && let Some(wrong) = first_wrong.into_iter().flatten().max()
        {
            let bytes = wrong as u64..segment.bytes.start;
            findings.report(
                dir,
                name,
                bytes,
                "the file header is damaged",
                Cost::Nothing,
            );
        }

        let mut reader = Reader::new(dir, &file, segment, segment.record_bytes())?;
        reader.preload(&contents);
        let mut holes = Vec::<Hole>::new();
        let mut false_flags = None::<Range<u64>>;
        let mut add_hole = |bytes: Range<u64>, positions: Range<Position>| {
            let is_full = holes.len() == MOST_HOLES;
            match holes.last_mut() {
                Some(last) if is_full => (last.0.end, last.1.end) = (bytes.end, positions.end),
                _ => holes.push((bytes, positions)),
            }
        };
        let mut offset = segment.bytes.start;
        let mut next = segment.positions.start;
        let mut first = None;
        let mut live_bytes = 0;
        let mut dead_bytes = 0;
        while let Some((header, bytes, flag)) = reader.next_intact()? {
            let position = header.position;
            if position < next {
                continue;
            }
            if bytes.start > offset {
                add_hole(offset..bytes.start, next..position);
            }
            (offset, next) = (bytes.end, position + 1);
            first.get_or_insert(position);
            source.next_sequence = Sequence(header.sequence.0.saturating_add(1));
            if !self.is_plausible(flag, position) {
                let at = bytes.start + FLAG_OFFSET as u64;
                false_flags.get_or_insert(at..at).end = at + 1;
            }
            if self
                .known
                .map_or(flag != FLAG_DEAD, |known| known.live.contains(position))
            {
                source.holds.insert(position..next);
                live_bytes += header.record_bytes();
            } else {
                source.dead.insert(position..next);
                dead_bytes += header.record_bytes();
            }
        }
        if offset < segment.bytes.end {
            add_hole(offset..segment.bytes.end, next..segment.positions.end);
        }

        // A file can consist of intact records and still lack records that the manifest lists.
        let cost = || self.cost(source, segment.positions.clone());
        if holes.is_empty() && matches!(cost(), Cost::Records { .. }) {
            holes.push((segment.bytes.clone(), segment.positions.clone()));
        }

        for (bytes, positions) in holes {
            let problem = if bytes.end > length {
                "the file has been cut short"
            } else {
                "records are damaged"
            };
            findings.report(dir, name, bytes, problem, self.cost(source, positions));
        }
        if let Some(bytes) = false_flags {
            let problem = "a record's valid flag is wrong";
            findings.report(dir, name, bytes, problem, Cost::Nothing);
        }
        let needed = if live_bytes > 0 {
            segment.bytes.start + live_bytes
        } else {
            0
        };
        source.reclaimable_bytes = length.saturating_sub(needed);
        if self.known.is_none() {
            source.segment.positions = first.unwrap_or(next)..next;
            source.segment.records = source.holds.len() + source.dead.len();
            source.segment.dead_bytes = dead_bytes;
        }
        Ok(())
    }

    #[inline]
    fn is_plausible(&self, flag: u8, position: Position) -> bool {
        let lane = self.known.map(|known| known.checkpointed);
        match flag {
            FLAG_LIVE => lane.is_none_or(|lane| lane.flagged.contains(position)),
            FLAG_DEAD => lane.is_none_or(|lane| !lane.live.contains(position)),
            _ => false,
        }
    }

    fn verify_sparse_index(&self, dir: &Directory, findings: &mut Findings) -> Result<()> {
        // A sparse index is written when flags are flipped. While flips are outstanding, a crash
        // may have torn it, which is not damage.
        let in_file = |positions: &Positions| positions.count(self.segment.positions.clone());
        let lane = self.known.map(|known| known.checkpointed);
        let name = self.segment.id.file_name(FileKind::SparseIndex);
        if lane.is_none_or(|lane| in_file(&lane.flagged) == in_file(&lane.live))
            && let Some(file) = dir.open(&name, Access::Read)?
            && !segment::is_sparse_index_intact(&file, &self.segment)?
        {
            let problem = "the sparse index is damaged";
            findings.report(dir, &name, WHOLE, problem, Cost::Nothing);
        }
        Ok(())
    }

    fn cost(&self, source: &Source, positions: Range<Position>) -> Cost {
        let Some(known) = self.known else {
            return Cost::Other("any live records that were there");
        };
        match known.live.count(positions.clone()) - source.holds.count(positions.clone()) {
            0 => Cost::Nothing,
            count => Cost::Records {
                lane: self.header.lane,
                positions,
                count,
            },
        }
    }
}
