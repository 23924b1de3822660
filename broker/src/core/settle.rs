//! Acknowledging, rejecting and requeueing deliveries.

use std::ops::Range;

use super::unacked::Run;
use super::{ChannelKey, Core, Refusal, Settlement, Tags};

fn unknown(tag: u64) -> Refusal {
    Refusal::precondition(format_args!("unknown delivery tag {tag}"))
}

impl Core {
    pub(super) fn settle(
        &mut self,
        key: ChannelKey,
        tags: &Tags,
        settlement: Settlement,
    ) -> Result<(), Refusal> {
        let through = match *tags {
            Tags::Each(ref tags) => return self.settle_each(key, tags.clone(), settlement),
            Tags::Listed(ref ranges) => {
                return ranges
                    .iter()
                    .try_for_each(|tags| self.settle_each(key, tags.clone(), settlement));
            }
            Tags::Through(tag) if self.channels[key].unacked.contains(tag) => tag + 1,
            Tags::Through(tag) => return Err(unknown(tag)),
            Tags::All => u64::MAX,
        };
        while let Some((_, run)) = self.channels[key].unacked.take_first(&(0..through)) {
            self.settle_run(key, run, settlement);
        }
        Ok(())
    }

    /// Stops at the first tag that is not there.
    fn settle_each(
        &mut self,
        key: ChannelKey,
        mut tags: Range<u64>,
        settlement: Settlement,
    ) -> Result<(), Refusal> {
        loop {
            let unacked = &mut self.channels[key].unacked;
            let found = unacked
                .contains(tags.start)
                .then(|| unacked.take_first(&tags))
                .flatten();
            let (_, run) = found.ok_or_else(|| unknown(tags.start))?;
            tags.start += run.len();
            self.settle_run(key, run, settlement);
            if tags.is_empty() {
                return Ok(());
            }
        }
    }

    fn settle_run(&mut self, key: ChannelKey, run: Run, settlement: Settlement) {
        if let Some(consumer) = run.consumer {
            self.return_prefetch(key, consumer, run.len());
        }
        let Some(queue) = self.queues.get_mut(run.queue) else {
            return;
        };
        match settlement {
            Settlement::Requeue => {
                queue.backlog.requeue(run.lane, run.positions);
                self.stir(run.queue);
            }
            Settlement::Ack | Settlement::Reject => {
                if let Some(ticket) =
                    queue
                        .backlog
                        .remove(run.lane, run.positions, &mut self.journal)
                {
                    self.connections[self.channels[key].connection].written = ticket;
                }
            }
        }
    }
}
