//! Verifies one queue file: its labels, every record and flag, and its summary.

use std::ops::Range;

use super::finding::{Dossier, WHOLE};
use super::{Cost, open_listed};
use crate::disk::{Access, Folder};
use crate::manifest::StoredLane;
use crate::segment::{self, FLAG_DEAD, FLAG_LIVE, FLAG_OFFSET, FileKind, Label, Reader, Segment};
use crate::{Position, Positions, Result, Sequence};

/// Further damage in a file is added to the last finding, which bounds the report.
const MOST_HOLES: usize = 32;

/// A queue file to verify.
pub(super) struct Task<'a> {
    pub label: Label,
    /// As the manifest has it, or else wide enough for whatever the file holds.
    pub segment: Segment,
    /// The file that holds it, whatever that is called.
    pub name: Option<String>,
    /// `None` without a manifest, when only the flags say what is live.
    pub known: Option<Known<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Known<'a> {
    pub checkpointed: &'a StoredLane,
    /// After the log.
    pub live: &'a Positions,
}

/// A queue file that has been verified.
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
    pub(super) fn run(self, folder: &Folder) -> Result<(Source, Dossier)> {
        let mut dossier = Dossier::default();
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
                    dossier.report(folder, &own_name, WHOLE, problem, Cost::Nothing);
                }
                self.verify(folder, name, &mut source, &mut dossier)?;
            }
            None => {
                let cost = self.cost(&source, self.segment.positions.clone());
                dossier.report(folder, &own_name, WHOLE, "the file is missing", cost);
            }
        }
        self.verify_summary(folder, &mut dossier)?;
        source.is_damaged = !dossier.findings.is_empty();
        source.holds.shrink();
        source.dead.shrink();
        Ok((source, dossier))
    }

    fn verify(
        &self,
        folder: &Folder,
        name: &str,
        source: &mut Source,
        dossier: &mut Dossier,
    ) -> Result<()> {
        let (file, segment) = (open_listed(folder, name)?, &self.segment);
        let contents = file.view()?;
        let length = contents.len() as u64;
        let labels = self.label.encode().repeat(2);
        if let Some(wrong) = (0..labels.len()).find(|&at| contents.get(at) != Some(&labels[at])) {
            let bytes = wrong as u64..segment.bytes.start;
            dossier.report(folder, name, bytes, "the label is damaged", Cost::Nothing);
        }

        let mut reader = Reader::new(folder, &file, segment, segment.record_bytes())?;
        reader.preload(&contents);
        let (mut holes, mut false_flags) = (Vec::<Hole>::new(), None::<Range<u64>>);
        let mut note_hole = |bytes: Range<u64>, positions: Range<Position>| {
            let is_full = holes.len() == MOST_HOLES;
            match holes.last_mut() {
                Some(last) if is_full => (last.0.end, last.1.end) = (bytes.end, positions.end),
                _ => holes.push((bytes, positions)),
            }
        };
        let (mut offset, mut next) = (segment.bytes.start, segment.positions.start);
        let (mut first, mut live_bytes, mut dead_bytes) = (None, 0, 0);
        while let Some((header, bytes, flag)) = reader.next_intact()? {
            let position = header.position;
            if position < next {
                continue;
            }
            if bytes.start > offset {
                note_hole(offset..bytes.start, next..position);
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
            note_hole(offset..segment.bytes.end, next..segment.positions.end);
        }

        // Intact records can fill the file, and yet not be those that the manifest has.
        if holes.is_empty()
            && matches!(
                self.cost(source, segment.positions.clone()),
                Cost::Records { .. }
            )
        {
            holes.push((segment.bytes.clone(), segment.positions.clone()));
        }

        for (bytes, positions) in holes {
            let problem = match bytes.end > length {
                true => "the file has been cut short",
                false => "records are damaged",
            };
            dossier.report(folder, name, bytes, problem, self.cost(source, positions));
        }
        if let Some(bytes) = false_flags {
            dossier.report(
                folder,
                name,
                bytes,
                "a record's valid flag is wrong",
                Cost::Nothing,
            );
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

    fn verify_summary(&self, folder: &Folder, dossier: &mut Dossier) -> Result<()> {
        // A summary is written with the flags, so a crash may have torn it while some are due.
        let in_file = |positions: &Positions| positions.count(self.segment.positions.clone());
        let lane = self.known.map(|known| known.checkpointed);
        let name = self.segment.id.file_name(FileKind::Summary);
        if lane.is_none_or(|lane| in_file(&lane.flagged) == in_file(&lane.live))
            && let Some(file) = folder.open(&name, Access::Read)?
            && !segment::is_summary_intact(&file, &self.segment)?
        {
            dossier.report(
                folder,
                &name,
                WHOLE,
                "the summary is damaged",
                Cost::Nothing,
            );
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
                lane: self.label.lane,
                positions,
                count,
            },
        }
    }
}
