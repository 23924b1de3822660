//! A lane as a survey found it: its intact live records, and where each can be read.

use std::ops::Range;

use super::open_listed;
use super::scan::Source;
use crate::disk::Folder;
use crate::error::READ;
use crate::index::Lane;
use crate::segment::{Lookup, Reader};
use crate::{Budget, Error, Position, Positions, Record, Result};

pub(super) const ALL: Range<Position> = Position::MIN..Position::MAX;

#[derive(Default)]
pub(super) struct FoundLane {
    /// Its `live` is what the log's records are read by, and its `segments` are not used.
    pub logged: Lane,
    /// By their first positions. They can overlap only if there is no manifest.
    pub sources: Vec<Source>,
    pub live: Positions,
    /// The records in files whose flags may say that they are live.
    pub flagged: Positions,
    pub lost: u64,
}

impl FoundLane {
    /// Settles what is live, once all sources are in. `removed` is what only the log knows to be gone.
    pub(super) fn settle(&mut self, removed: &[Range<Position>]) {
        self.sources
            .sort_by_key(|source| source.segment.positions.start);
        let logged = &mut self.logged;
        let expected = logged.live.len();
        logged.live.remove(Position::MIN..logged.stored_end());
        self.live = logged.live.clone();
        for source in &self.sources {
            self.live.insert_from(&source.holds, ALL);
            logged.end = logged.end.max(source.segment.positions.end);
        }
        // A file that a rewrite replaced can still show a record as live that its successor does not.
        let dead = self
            .sources
            .iter()
            .flat_map(|source| source.dead.stretches());
        for range in dead.chain(removed.iter().cloned()) {
            self.live.remove(range.clone());
            logged.live.remove(range);
        }
        self.live.shrink();
        self.lost += expected.saturating_sub(self.live.len());
    }

    /// The files that can stay as they are: undamaged, needed, and alone in their range.
    pub(super) fn sound_sources(&self) -> impl Iterator<Item = &Source> {
        let mut reach = Position::MIN;
        self.sources
            .iter()
            .enumerate()
            .filter_map(move |(place, source)| {
                let (range, next) = (&source.segment.positions, self.sources.get(place + 1));
                let is_alone = reach <= range.start
                    && next.is_none_or(|next| range.end <= next.segment.positions.start)
                    && self.logged.live.count(range.clone()) == 0;
                reach = reach.max(range.end);
                (is_alone && !source.is_damaged && self.live.count(range.clone()) > 0)
                    .then_some(source)
            })
    }

    /// Reads the first live records of `range`, for as long as they lie in one place.
    fn read(
        &self,
        folder: &Folder,
        range: Range<Position>,
        mut budget: Budget,
    ) -> Result<Vec<Record>> {
        let (mut records, in_log) = (Vec::new(), &self.logged.live);
        let Some(first) = self.live.each(range.clone()).next() else {
            return Ok(records);
        };
        let wanted = self.live.each(first..range.end);
        let source = self
            .sources
            .iter()
            .find(|source| source.holds.contains(first));
        let Some((source, name)) = source
            .filter(|_| !in_log.contains(first))
            .and_then(|source| Some((source, source.name.as_ref()?)))
        else {
            let run = wanted
                .take(budget.records)
                .take_while(|&position| in_log.contains(position));
            budget.records = run.count();
            self.logged.tail.read(first, in_log, budget, &mut records);
            return Ok(records);
        };
        let file = open_listed(folder, name)?;
        let mut reader = Reader::new(folder, &file, &source.segment, budget.bytes as u64)?;
        for position in wanted
            .take_while(|&position| source.holds.contains(position) && !in_log.contains(position))
        {
            let Lookup::Found((record, _)) = reader.record(position)? else {
                let cause =
                    std::io::Error::other("it reads differently from one time to the next").into();
                return Err(Error::Io {
                    operation: READ,
                    path: file.path().to_owned(),
                    cause,
                });
            };
            let more = budget.spend(&record);
            records.push(record);
            if !more {
                break;
            }
        }
        reader.leave_bookmark();
        Ok(records)
    }

    /// The live records of `range`, in order, read a little at a time.
    pub(super) fn records<'a>(
        &'a self,
        folder: &'a Folder,
        mut range: Range<Position>,
    ) -> impl Iterator<Item = Result<Record>> + 'a {
        const BUDGET: Budget = Budget {
            records: 1024,
            bytes: 256 << 10,
        };
        let mut batch = Vec::new().into_iter();
        std::iter::from_fn(move || {
            if batch.len() == 0 {
                match self.read(folder, range.clone(), BUDGET) {
                    Ok(records) => batch = records.into_iter(),
                    Err(error) => {
                        range.start = range.end;
                        return Some(Err(error));
                    }
                }
            }
            let record = batch.next()?;
            range.start = record.position + 1;
            Some(Ok(record))
        })
    }
}
