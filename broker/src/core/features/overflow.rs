//! Length limits: a full queue drops its oldest messages, or refuses new ones.
//!
//! A limit is on ready messages. Those that have not been offered to consumers yet, because they are
//! still being synced, count only as far as no consumer has room for them.

use mq_storage::Budget;

use crate::core::backlog::{Access, Load, Stop, Want};
use crate::core::features::death::Reason;
use crate::core::{Core, QueueKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Copy)]
pub(in crate::core) struct Limits {
    pub messages: Option<u64>,
    /// Of bodies only.
    pub bytes: Option<u64>,
    pub overflow: Overflow,
}

impl Limits {
    fn are_exceeded_by(&self, load: Load) -> bool {
        self.messages.is_some_and(|most| load.messages > most)
            || self.bytes.is_some_and(|most| load.bytes > most)
    }
}

impl Core {
    /// Whether a queue refuses to take `extra`.
    #[inline]
    pub(in crate::core) fn refuses(&self, key: QueueKey, extra: Load) -> bool {
        let queue = &self.queues[key];
        let Some(limits) = queue
            .features
            .limits
            .filter(|limits| limits.overflow != Overflow::DropHead)
        else {
            return false;
        };
        let ready = queue.backlog.load();
        limits.are_exceeded_by(ready + extra) && {
            let (unoffered, mut room) = (queue.backlog.unoffered(), 0_u64);
            for consumer in queue.line.iter().map(|rank| &self.consumers[rank.consumer]) {
                room = room.saturating_add(consumer.room(&self.channels[consumer.channel]) as u64);
                if room >= unoffered.messages {
                    break;
                }
            }
            limits.are_exceeded_by(ready - unoffered.share(room) + extra)
        }
    }

    /// Drops the oldest messages of a queue that is over its limits. Returns false while the ones to
    /// drop are being read.
    pub(in crate::core) fn trim(&mut self, key: QueueKey) -> bool {
        while let queue = &self.queues[key]
            && let Some(limits) = queue
                .features
                .limits
                .filter(|limits| limits.overflow == Overflow::DropHead)
            && let load = queue.backlog.load() - queue.backlog.unoffered()
            && limits.are_exceeded_by(load)
        {
            let records = limits
                .messages
                .map_or(0, |most| load.messages.saturating_sub(most))
                .max(1) as usize;
            let want = Want {
                access: Access::Overflow,
                demand: records.max(16),
                spared_from: None,
            };
            match self.take_to_discard(
                key,
                want,
                Budget {
                    records,
                    bytes: usize::MAX,
                },
            ) {
                Ok(dropped) => _ = self.condemn(key, dropped, Reason::MaxLength),
                Err(stop) => return stop != Stop::Waiting,
            }
        }
        true
    }
}
