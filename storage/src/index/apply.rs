//! Applies commits: the only way in which the logical state of a store changes.

use std::sync::Arc;

use super::{Index, RecordBatch};
use crate::changes::Changes;
use crate::pressure::ChargedPayloads;
use crate::{Attachment, CommitNumber, Error, Position, Result};

/// What happens to a change that does not continue the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    /// It is an error, after which the index must not be used.
    Strict,
    /// It has no effect. A replay offers changes that the checkpoint already contains, and a salvage
    /// offers changes that follow lost commits.
    Lenient,
}

impl Index {
    /// Makes changes visible.
    pub(crate) fn apply(
        &mut self,
        commit: CommitNumber,
        changes: Changes,
        payloads: &Arc<ChargedPayloads>,
        strictness: Strictness,
    ) -> Result<()> {
        let misfit = |problem: std::fmt::Arguments<'_>| match strictness {
            Strictness::Strict => Err(Error::Diverged {
                commit,
                problem: problem.to_string(),
            }),
            Strictness::Lenient => Ok(()),
        };
        self.advance_sequence(changes.end_sequence());
        for (id, name) in &changes.creates {
            if std::mem::replace(&mut self.create(*id, name).is_applied, true) {
                misfit(format_args!("it creates {id}, which exists"))?;
            }
            self.touch(*id);
        }
        for change in changes.lanes {
            let id = change.lane.queue;
            let Some(queue) = self.touch(id) else {
                misfit(format_args!("it changes {id}, which does not exist"))?;
                continue;
            };
            let lane = queue.lane(change.lane.number);
            if change.first != lane.end {
                misfit(format_args!(
                    "it continues lane {} of {id} at position {}, and that lane ends at {}",
                    lane.number, change.first, lane.end
                ))?;
            }
            if !change.slots.is_empty() && change.first >= lane.end {
                let batch = RecordBatch {
                    commit,
                    first: change.first,
                    first_sequence: changes.first_sequence,
                    slots: change.slots,
                    payloads: payloads.clone(),
                };
                lane.end = batch.positions().end;
                lane.live.insert(batch.positions());
                lane.tail.push(batch);
            }
            let metadata = &mut lane.metadata;
            metadata.delivery_mark = change.delivery_mark.unwrap_or(metadata.delivery_mark);
            metadata.counter = change.counter.unwrap_or(metadata.counter);
            for (range, count) in change.attempts {
                lane.live
                    .ranges(range)
                    .for_each(|range| metadata.attempts.set(range, count));
            }
            let last = lane.segments.last();
            let stored = last.map_or(Position::MIN, |segment| segment.positions.end);
            let mut frees_space = false;
            for range in &change.removes {
                frees_space |= lane.remove(range) > 0 && range.start < stored;
            }
            self.reclaimable |= frees_space;
        }
        // All are checked before any is dropped, since a commit may name a queue twice.
        for &id in &changes.drops {
            if self.touch(id).is_none() {
                misfit(format_args!("it drops {id}, which does not exist"))?;
            }
        }
        for id in changes.drops {
            self.start_dropping(id);
            self.reclaimable |= self.queues.remove(&id).is_some();
        }
        if !changes.attachment.is_empty() {
            let bytes = changes.attachment.into_boxed_slice().into();
            self.attachments.push(Attachment { commit, bytes });
        }
        Ok(())
    }
}
