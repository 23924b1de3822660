//! A queue's ready messages. They are in the store; this knows which they are, and which comes next.
//!
//! They lie in one lane of the store for each combination of mechanism and durability, so that a
//! message that cannot leave holds up no other. Lanes are merged by the order of publishing.

mod lane;
mod mark;
mod read_ahead;

use std::ops::Range;

use mq_storage::{Budget, LaneId, LaneStatus, Position, QueueId, Sequence};

pub(crate) use read_ahead::DiskRead;
pub(super) use read_ahead::{ReadAhead, Sources};

use super::journal::{Journal, Ticket, Waiter};
use super::{Delivery, Mechanism, Message, Millis, QueueKey};
use lane::Lane;

/// A lane's place in its backlog, which never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LaneIndex(pub u16);

/// Which messages a taker may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Push,
    Pull,
    /// A pull from a queue with no consumer.
    PullAny,
}

/// Why no more messages were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    Budget,
    Empty,
    /// The next one is on its way to or from the disk. The queue is stirred when it has arrived.
    Waiting,
}

pub(super) struct Backlog {
    /// Holds the persistent messages of a durable queue.
    durable: Option<QueueId>,
    /// Holds all others.
    transient: QueueId,
    lanes: Vec<Lane>,
    ready: u64,
    /// The last commit that appended to it.
    appended: Ticket,
    /// A read has failed, and none is tried before this.
    pub retry_at: Option<Millis>,
}

impl Backlog {
    pub(super) fn new(number: u64, durable: bool, stored: Vec<LaneStatus>) -> Self {
        let lanes: Vec<_> = stored.into_iter().map(Lane::restore).collect();
        Self {
            durable: durable.then(|| QueueId::durable(number)),
            transient: QueueId::transient(number),
            ready: lanes.iter().map(|lane| lane.ready.len()).sum(),
            lanes,
            appended: Ticket::default(),
            retry_at: None,
        }
    }

    pub(super) fn store_queues(&self) -> (QueueId, Option<QueueId>) {
        (self.transient, self.durable)
    }

    /// How many messages are ready, also counting those that are not on disk yet.
    #[inline]
    pub(super) fn ready(&self) -> u64 {
        self.ready
    }

    /// Counts a new message in, and returns the lane that the caller appends it to.
    #[inline]
    pub(super) fn append(
        &mut self,
        key: QueueKey,
        message: &Message<'_>,
        has_consumers: bool,
        journal: &mut Journal,
    ) -> LaneId {
        let queue = self
            .durable
            .filter(|_| message.persistent)
            .unwrap_or(self.transient);
        let id = queue.lane(message.mechanism as u16);
        let index = self
            .lanes
            .iter()
            .position(|lane| lane.id == id)
            .unwrap_or_else(|| {
                self.lanes.reserve_exact(1);
                self.lanes.push(Lane::new(id));
                self.lanes.len() - 1
            });
        let lane = &mut self.lanes[index];
        lane.ready.insert(lane.end..lane.end + 1);
        lane.end += 1;
        self.ready += 1;
        if queue.is_durable() {
            if std::mem::replace(&mut self.appended, journal.ticket()) != journal.ticket() {
                journal.wait(Waiter::Appended(key));
            }
            if has_consumers || lane.mark.is_in_use() {
                lane.lead_mark(key, LaneIndex(index as u16), journal);
            }
        }
        id
    }

    /// Takes consecutive messages of one lane, at least one, and returns which they were. `demand` is
    /// how many are worth reading.
    #[inline]
    pub(super) fn take(
        &mut self,
        access: Access,
        budget: &mut Budget,
        demand: usize,
        sources: &mut Sources<'_>,
        out: &mut Vec<Delivery>,
        next_tag: impl FnMut() -> u64,
    ) -> Result<(LaneIndex, Range<Position>), Stop> {
        let wanted = Budget {
            records: demand,
            bytes: budget.bytes,
        };
        let (index, before) = self.next_lane(access, wanted, sources)?;
        let positions =
            self.lanes[usize::from(index.0)].take(index, before, budget, sources, out, next_tag)?;
        self.ready -= positions.end - positions.start;
        Ok((index, positions))
    }

    /// The lane with the oldest message, which is at hand then, and the sequence at which another
    /// lane's turn comes.
    #[inline]
    fn next_lane(
        &mut self,
        access: Access,
        wanted: Budget,
        sources: &mut Sources<'_>,
    ) -> Result<(LaneIndex, Sequence), Stop> {
        let barred = match access {
            Access::Push => Some(Mechanism::Pull),
            Access::Pull => Some(Mechanism::Push),
            Access::PullAny => None,
        };
        if self.retry_at.take_if(|at| *at <= sources.now).is_none() && self.retry_at.is_some() {
            return Err(Stop::Waiting);
        }
        let (mut oldest, mut second, mut waiting) =
            (None::<(Sequence, LaneIndex)>, Sequence(u64::MAX), false);
        for (index, lane) in (0..).map(LaneIndex).zip(&mut self.lanes) {
            if lane.ready.is_empty() || barred == Some(lane.mechanism()) {
                continue;
            }
            // Every lane is asked, so that their reads overlap.
            match lane.head(index, wanted, sources) {
                None => waiting = true,
                Some(head) if oldest.is_some_and(|(oldest, _)| oldest < head) => {
                    second = second.min(head)
                }
                Some(head) => {
                    second = oldest
                        .replace((head, index))
                        .map_or(second, |(previous, _)| previous)
                }
            }
        }
        match oldest {
            _ if waiting => Err(Stop::Waiting),
            Some((_, index)) => Ok((index, second)),
            None => Err(Stop::Empty),
        }
    }

    /// Puts delivered messages back in their places.
    pub(super) fn requeue(&mut self, lane: LaneIndex, positions: Range<Position>) {
        self.ready += positions.end - positions.start;
        self.lanes[usize::from(lane.0)].ready.insert(positions);
    }

    /// Removes delivered messages for good. Returns the commit, if that is a durable change.
    #[inline]
    pub(super) fn remove(
        &self,
        lane: LaneIndex,
        positions: Range<Position>,
        journal: &mut Journal,
    ) -> Option<Ticket> {
        let id = self.lanes[usize::from(lane.0)].id;
        journal.commit.remove(id, positions);
        id.queue.is_durable().then(|| journal.ticket())
    }

    /// Removes all ready messages for good. Returns the commit, if that is a durable change.
    pub(super) fn purge(&mut self, journal: &mut Journal) -> Option<Ticket> {
        let mut ticket = None;
        for index in 0..self.lanes.len() {
            let ready = std::mem::take(&mut self.lanes[index].ready);
            self.lanes[index].window.clear();
            for positions in ready.ranges(Position::MIN..Position::MAX) {
                ticket = ticket.max(self.remove(LaneIndex(index as u16), positions, journal));
            }
        }
        self.ready = 0;
        ticket
    }

    /// A delivery mark is on disk.
    pub(super) fn allow(&mut self, lane: LaneIndex, mark: Position) {
        self.lanes[usize::from(lane.0)].mark.allow(mark);
    }

    /// Logs exactly which messages have been delivered. Nothing may be delivered afterwards.
    pub(super) fn log_exact_marks(&self, journal: &mut Journal) {
        self.lanes
            .iter()
            .for_each(|lane| lane.mark.log_exactly(lane.id, journal));
    }

    /// Lets go of records that came from the store's memory, whose buffers they would pin.
    pub(super) fn drop_borrowed(&mut self) {
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.window.drop_borrowed());
    }
}
