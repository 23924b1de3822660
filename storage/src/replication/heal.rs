//! Heals damaged segments with the records of other replicas.
//!
//! A read that finds damage only marks the segment. The consensus layer then asks which records that
//! segment has lost, fetches them, and has the segment rewritten. Healing changes no logical state, so
//! it is not logged.

use std::collections::BTreeMap;

use super::Log;
use crate::{Budget, LaneId, Position, Positions, Record, Result};

/// The live records that one segment has lost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DamagedSegment {
    /// The lane that the segment belongs to.
    pub lane: LaneId,
    /// The positions of the records. There is at least one.
    pub lost: Positions,
}

impl Log {
    /// Whether [`next_damage`](Self::next_damage) has a segment to check. It does not block.
    pub fn suspects_damage(&self) -> bool {
        !self.store.engine.state.lock().replica.suspects.is_empty()
    }

    /// Has [`next_damage`](Self::next_damage) check every segment.
    pub fn suspect_all(&self) {
        let state = &mut *self.store.engine.state.lock();
        let segments = state.index.durable_segments().into_iter();
        let firsts = segments.map(|(lane, positions)| (lane, positions.start));
        state.replica.suspects.extend(firsts);
    }

    /// Checks the suspect segments until one has lost live records, and quarantines its damaged bytes.
    pub fn next_damage(&self) -> Result<Option<DamagedSegment>> {
        loop {
            let suspect = self.store.engine.state.lock().replica.suspects.pop_first();
            let Some((lane, position)) = suspect else {
                return Ok(None);
            };
            let lost = self.lost_around(lane, position)?;
            if !lost.is_empty() {
                return Ok(Some(DamagedSegment { lane, lost }));
            }
        }
    }

    /// The live records that are lost from the segment of a position.
    fn lost_around(&self, lane: LaneId, position: Position) -> Result<Positions> {
        let engine = &self.store.engine;
        let mut lost = Positions::default();
        let found = engine.live_in_segment(lane, position..position);
        let found = found.and_then(|(segment, _)| engine.live_in_segment(lane, segment.positions));
        if let Some((segment, live)) = found {
            for damage in engine.verify(lane, &segment, &live, u64::MAX)?.0.damage {
                lost.insert_from(&live, damage.positions);
            }
        }
        Ok(lost)
    }

    /// Reads records for another replica, as [`peek`](crate::Store::peek) does. `None` if this one
    /// has not applied the append of `from` yet.
    pub fn copies(
        &self,
        lane: LaneId,
        from: Position,
        budget: Budget,
    ) -> Result<Option<Vec<Record>>> {
        let state = self.store.engine.state.lock();
        let is_applied = state
            .index
            .lane(lane)
            .ok()
            .flatten()
            .is_some_and(|lane| lane.end > from);
        drop(state);
        is_applied
            .then(|| self.store.peek(lane, from, budget))
            .transpose()
    }

    /// Has the next prepared batch remove the records that were given up, though no read has reported
    /// them. Returns how many those are. The store's reader does not learn of them, and must start anew.
    pub fn remove_given_up(&self) -> usize {
        let replica = &mut self.store.engine.state.lock().replica;
        let given_up = std::mem::take(&mut replica.given_up);
        replica.removals.extend(
            given_up
                .iter()
                .map(|&(lane, position)| (lane, position..position + 1)),
        );
        given_up.len()
    }

    /// Whether records were given up, and no read has reported them yet.
    pub fn has_given_up(&self) -> bool {
        !self.store.engine.state.lock().replica.given_up.is_empty()
    }

    /// Rewrites a damaged segment with `copies` of its lost records. With `gives_up`, the next read
    /// reports the records that are still lost as [`Damaged`](crate::Error::Damaged), and the next
    /// prepared batch removes them. Otherwise that read marks the segment again.
    pub fn heal(
        &self,
        damage: &DamagedSegment,
        copies: BTreeMap<Position, Record>,
        gives_up: bool,
    ) -> Result<()> {
        let lane = damage.lane;
        if !copies.is_empty() {
            self.store
                .maintain(|maintenance, engine| maintenance.heal(engine, lane, &copies))?;
        }
        let lost = damage.lost.each(Position::MIN..Position::MAX);
        let given_up = lost.filter(|position| gives_up && !copies.contains_key(position));
        let state = &mut *self.store.engine.state.lock();
        state.statistics.healed_records += copies.len() as u64;
        state
            .replica
            .given_up
            .extend(given_up.map(|position| (lane, position)));
        Ok(())
    }
}
