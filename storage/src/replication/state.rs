//! What only a replica keeps track of.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::{CommitNumber, LaneId, Position};

#[derive(Default)]
pub(crate) struct ReplicaState {
    /// The oldest commit that a follower still needs.
    pub retain_from: CommitNumber,
    /// That follower is being rebuilt, so the log is kept even beyond its budget.
    pub is_pinned: bool,
    /// The serial numbers of the last batch that was prepared here, and of the last of those that was
    /// appended or abandoned.
    pub prepared: u64,
    pub appended: u64,
    /// How often prepared batches have been abandoned.
    pub abandonments: u64,
    /// Records whose segments have to be checked for damage.
    pub suspects: BTreeSet<(LaneId, Position)>,
    /// Damaged records that no replica has intact.
    pub given_up: BTreeSet<(LaneId, Position)>,
    /// Those of them that a read has reported. The next prepared batch removes them.
    pub removals: Vec<(LaneId, Range<Position>)>,
}
