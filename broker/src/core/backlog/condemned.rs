//! The messages that wait to be dead-lettered. They stay in the store, and are read again in turn.

use bytes::Bytes;
use mq_storage::Budget;

use super::attempts::Word;
use super::read_ahead::{Purpose, Reading};
use super::{Backlog, Sources, Stretch};
use crate::core::features::death::Reason;
use crate::core::journal::{Journal, Ticket};
use crate::core::message::Stored;

impl Backlog {
    /// Returns the commit, if that is a durable change.
    pub(in crate::core) fn condemn(
        &mut self,
        messages: Stretch,
        reason: Reason,
        journal: &mut Journal,
    ) -> Option<Ticket> {
        let (lane, positions) = (messages.lane, messages.positions.clone());
        self.line_up_condemned(messages, reason);
        self.lane(lane)
            .set_word(positions, Word::condemned(reason)?, journal);
        self.ticket_of(lane, journal)
    }

    pub(super) fn line_up_condemned(&mut self, messages: Stretch, reason: Reason) {
        match self.condemned.back_mut() {
            Some((last, same))
                if (last.lane, last.positions.end, *same)
                    == (messages.lane, messages.positions.start, reason) =>
            {
                last.positions.end = messages.positions.end;
                last.body_bytes += messages.body_bytes;
            }
            _ => self.condemned.push_back((messages, reason)),
        }
    }

    #[inline]
    pub(in crate::core) fn has_condemned(&self) -> bool {
        !self.condemned.is_empty()
    }

    /// The first one's envelope; `None` if there is none, or it has to be waited for.
    pub(in crate::core) fn next_condemned(
        &mut self,
        sources: &mut Sources<'_>,
    ) -> Option<(Bytes, Reason)> {
        while !self.is_resting(sources.now) {
            let (messages, reason) = self.condemned.front().cloned()?;
            let (lane, first) = (self.lane(messages.lane), messages.positions.start);
            if lane.lost.contains(first) {
                self.remove_first_condemned(0, sources.journal);
                continue;
            }
            let reading = Reading {
                lane: lane.id,
                index: messages.lane,
                purpose: Purpose::Condemned,
            };
            let record = lane.window(Purpose::Condemned).seek(
                reading,
                first,
                Budget::records(messages.len() as usize),
                sources,
            )?;
            return Some((record.payload.clone(), reason));
        }
        None
    }

    /// Removes the first one, which is `moved`, for good.
    pub(in crate::core) fn remove_condemned(&mut self, moved: Stored<'_>, journal: &mut Journal) {
        self.remove_first_condemned(moved.message().body.len() as u64, journal);
    }

    fn remove_first_condemned(&mut self, body_bytes: u64, journal: &mut Journal) {
        let Some((rest, _)) = self.condemned.front_mut() else {
            return;
        };
        let (lane, first) = (rest.lane, rest.positions.start);
        let home = &mut self.lanes[usize::from(lane.0)];
        if home.unweighed.remove(first..first + 1) > 0 {
            home.ready_bytes = home.ready_bytes.saturating_sub(body_bytes);
            rest.body_bytes += body_bytes;
        }
        rest.positions.start += 1;
        let body_bytes = if rest.len() == 0 {
            rest.body_bytes
        } else {
            body_bytes.min(rest.body_bytes)
        };
        rest.body_bytes -= body_bytes;
        self.condemned.pop_front_if(|(rest, _)| rest.len() == 0);
        self.lane(lane)
            .window(Purpose::Condemned)
            .pop_if(|record| record.position == first);
        self.remove(
            Stretch {
                lane,
                positions: first..first + 1,
                body_bytes,
            },
            journal,
        );
    }
}
