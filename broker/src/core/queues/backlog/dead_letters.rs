//! A queue's pending dead letters. They stay in the store, with the reason in their state, until
//! they are read again and moved to their targets.
//!
//! Each dead letter is examined once, in the order in which they died. One that cannot move is
//! *blocked*: it joins the group of dead letters with the same obstacle, and costs no work until
//! that group is woken.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mq_storage::{Budget, Position, Positions};

use super::read_ahead::Purpose;
use super::state::{MessageState, Reason};
use super::{Backlog, Depth, LaneIndex, MessageRange};
use crate::core::api::{EnvelopeRef, QueueKey};
use crate::core::step::{BatchId, Batcher, Context};

/// How many records are read from the store's memory at once. It is small, because a woken group
/// may move only one dead letter.
const READ_RECORDS: u64 = 256;

/// Why dead letters cannot move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// The broker has restarted, or the routes have changed, since the dead letters were examined.
    Unknown,
    NoRoute,
    /// The only target queue is full.
    Full(QueueKey),
}

#[derive(Default)]
pub(super) struct DeadLetters {
    /// The dead letters that have not been examined yet.
    new: VecDeque<MessageRange>,
    new_depth: Depth,
    /// The blocked groups. No group and no set of positions is empty.
    blocked: BTreeMap<Obstacle, BTreeMap<LaneIndex, Positions>>,
    /// The groups to try again, before any new dead letter.
    woken: VecDeque<Obstacle>,
    /// How many dead letters have been examined since start-up.
    examined: u64,
}

/// The next dead letter to move.
pub(crate) struct DeadLetter {
    pub envelope: Bytes,
    pub reason: Reason,
    /// The obstacle of its group, if it is blocked.
    pub group: Option<Obstacle>,
}

impl DeadLetters {
    /// The lane and the position of the next dead letter to try, and how many are queued with it in
    /// that lane.
    fn front(&self) -> Option<(LaneIndex, Position, u64)> {
        let Some(obstacle) = self.woken.front() else {
            let first = self.new.front()?;
            return Some((first.lane, first.positions.start, first.len()));
        };
        let (&lane, positions) = self.blocked[obstacle].first_key_value()?;
        Some((lane, positions.first()?, positions.len()))
    }

    fn pop_front(&mut self, body_bytes: u64) -> Option<MessageRange> {
        let (lane, position, _) = self.front()?;
        let obstacle = self.woken.front().copied();
        self.examined += u64::from(matches!(obstacle, None | Some(Obstacle::Unknown)));
        if let Some(obstacle) = obstacle {
            let group = self.blocked.get_mut(&obstacle)?;
            group.get_mut(&lane)?.remove(position..position + 1);
            group.retain(|_, positions| !positions.is_empty());
            if group.is_empty() {
                self.blocked.remove(&obstacle);
                self.woken.pop_front();
            }
        } else {
            let first = self.new.front_mut()?;
            first.positions.start += 1;
            // The last message of a range also accounts for the unknown sizes of those lost to
            // damage.
            let bytes = if first.len() == 0 {
                first.body_bytes
            } else {
                body_bytes.min(first.body_bytes)
            };
            first.body_bytes -= bytes;
            self.new_depth = self.new_depth - Depth { messages: 1, bytes };
            self.new.pop_front_if(|first| first.len() == 0);
        }
        Some(MessageRange::one(lane, position, body_bytes))
    }

    /// Forgets the blocked dead letters. Returns the positions and the body bytes of the others, by
    /// lane.
    pub(super) fn drop_blocked(&mut self) -> BTreeMap<LaneIndex, (Positions, u64)> {
        self.blocked.clear();
        self.woken.clear();
        let mut others = BTreeMap::<_, (Positions, u64)>::new();
        for messages in &self.new {
            let (positions, bytes) = others.entry(messages.lane).or_default();
            positions.insert(messages.positions.clone());
            *bytes += messages.body_bytes;
        }
        others
    }
}

impl Backlog {
    /// Turns messages that have been taken off the queue into pending dead letters. Returns the
    /// batch, if the change is durable.
    pub(crate) fn add_dead_letters(
        &mut self,
        messages: MessageRange,
        reason: Reason,
        batcher: &mut Batcher,
    ) -> Option<BatchId> {
        let index = messages.lane;
        let lane = self.lane(index);
        lane.dead.insert(messages.positions.clone());
        lane.dead_bytes += messages.body_bytes;
        let state = MessageState::dead_letter(reason);
        lane.set_state(messages.positions.clone(), state, batcher);
        let DeadLetters { new, new_depth, .. } = &mut self.dead_letters;
        new_depth.messages += messages.len();
        new_depth.bytes += messages.body_bytes;
        match new.back_mut() {
            Some(last) if (last.lane, last.positions.end) == (index, messages.positions.start) => {
                last.positions.end = messages.positions.end;
                last.body_bytes += messages.body_bytes;
            }
            _ => new.push_back(messages),
        }
        self.batch_of(index, batcher)
    }

    /// The number and the size of all pending dead letters.
    pub(crate) fn dead_letters(&self) -> Depth {
        let depths = self.lanes.iter().map(|lane| Depth {
            messages: lane.dead.len(),
            bytes: lane.dead_bytes,
        });
        depths.fold(Depth::default(), |sum, depth| sum + depth)
    }

    #[inline]
    pub(crate) fn has_dead_letters(&self) -> bool {
        !self.dead_letters.new.is_empty() || self.has_blocked()
    }

    /// Whether any dead letter is new, or in a woken group.
    #[inline]
    pub(crate) fn has_dead_letters_to_try(&self) -> bool {
        !(self.dead_letters.new.is_empty() && self.dead_letters.woken.is_empty())
    }

    #[inline]
    fn has_blocked(&self) -> bool {
        !self.dead_letters.blocked.is_empty()
    }

    pub(crate) fn blocked(&self) -> Depth {
        if self.has_blocked() {
            self.dead_letters() - self.dead_letters.new_depth
        } else {
            Depth::default()
        }
    }

    pub(crate) fn is_blocked_by(&self, obstacle: Obstacle) -> bool {
        self.dead_letters.blocked.contains_key(&obstacle)
    }

    /// The full queues that block dead letters of this queue.
    pub(crate) fn full_targets(&self) -> impl Iterator<Item = QueueKey> {
        let obstacles = self.dead_letters.blocked.keys();
        obstacles.filter_map(|obstacle| match obstacle {
            Obstacle::Full(target) => Some(*target),
            Obstacle::Unknown | Obstacle::NoRoute => None,
        })
    }

    /// How many dead letters have been examined since start-up, and how many have not been yet.
    pub(crate) fn examined(&self) -> (u64, u64) {
        let all = &self.dead_letters;
        let unknown = all.blocked.get(&Obstacle::Unknown).into_iter().flatten();
        let unknown: u64 = unknown.map(|(_, positions)| positions.len()).sum();
        (all.examined, unknown + all.new_depth.messages)
    }

    /// Queues a blocked group to be tried again.
    pub(crate) fn wake(&mut self, obstacle: Obstacle) {
        if self.is_blocked_by(obstacle) && !self.dead_letters.woken.contains(&obstacle) {
            self.dead_letters.woken.push_back(obstacle);
        }
    }

    /// Queues all pending dead letters to be examined again.
    pub(crate) fn forget_obstacles(&mut self) {
        let lanes = (0..).map(LaneIndex).zip(&self.lanes);
        let all: BTreeMap<_, _> = lanes
            .filter(|(_, lane)| !lane.dead.is_empty())
            .map(|(index, lane)| (index, lane.dead.clone()))
            .collect();
        if !all.is_empty() {
            self.dead_letters = DeadLetters {
                blocked: [(Obstacle::Unknown, all)].into(),
                woken: [Obstacle::Unknown].into(),
                examined: self.dead_letters.examined,
                ..DeadLetters::default()
            };
        }
    }

    /// The next dead letter to try. `None` if there is none, or if it must be read from disk first.
    pub(crate) fn next_dead_letter(&mut self, cx: &mut Context) -> Option<DeadLetter> {
        while !self.is_read_paused(cx.uptime) {
            let (index, position, count) = self.dead_letters.front()?;
            let group = self.dead_letters.woken.front().copied();
            let lane = self.lane(index);
            let reason = lane.state(position).dead_letter_reason();
            let Some(reason) = reason.filter(|_| !lane.lost.contains(position)) else {
                self.remove_next(0, &mut cx.batcher);
                self.damaged += 1;
                continue;
            };
            let source = (lane.owner, lane.id);
            let wanted = Budget::records(count.min(READ_RECORDS) as usize);
            let buffer = lane.buffer(Purpose::DeadLetters);
            let envelope = buffer.seek(source, position, wanted, cx)?;
            let envelope = envelope.payload.clone();
            buffer.pop_if(|_| group.is_none());
            if lane.unsized_dead.remove(position..position + 1) > 0 {
                let bytes = body_bytes(&envelope).min(lane.ready_bytes);
                lane.ready_bytes -= bytes;
                lane.dead_bytes += bytes;
            }
            return Some(DeadLetter {
                envelope,
                reason,
                group,
            });
        }
        None
    }

    /// Removes the dead letter that [`next_dead_letter`](Self::next_dead_letter) has just returned
    /// from the store.
    pub(crate) fn remove_dead_letter(&mut self, moved: &DeadLetter, batcher: &mut Batcher) {
        self.remove_next(body_bytes(&moved.envelope), batcher);
    }

    /// Blocks the dead letter that [`next_dead_letter`](Self::next_dead_letter) has just returned.
    pub(crate) fn block_dead_letter(&mut self, letter: &DeadLetter, obstacle: Obstacle) {
        let all = &mut self.dead_letters;
        if letter.group == Some(obstacle) {
            all.woken.pop_front();
        } else if let Some(message) = all.pop_front(body_bytes(&letter.envelope)) {
            let group = all.blocked.entry(obstacle).or_default();
            let positions = group.entry(message.lane).or_default();
            positions.insert(message.positions);
        }
    }

    fn remove_next(&mut self, body_bytes: u64, batcher: &mut Batcher) {
        let Some(mut message) = self.dead_letters.pop_front(body_bytes) else {
            return;
        };
        let lane = self.lane(message.lane);
        lane.dead.remove(message.positions.clone());
        lane.unsized_dead.remove(message.positions.clone());
        if lane.dead.is_empty() {
            // The last dead letter also accounts for the unknown sizes of those lost to damage.
            message.body_bytes = lane.dead_bytes;
        }
        lane.dead_bytes = lane.dead_bytes.saturating_sub(message.body_bytes);
        self.remove(message, batcher);
    }
}

fn body_bytes(envelope: &[u8]) -> u64 {
    EnvelopeRef(envelope).message().body.len() as u64
}
