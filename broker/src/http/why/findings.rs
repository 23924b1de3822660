//! Says in plain words what looks wrong with a queue.

use serde::Serialize;

use super::Facts;
use crate::alarms::Kind;
use crate::core::{ChannelView, ConsumerView, Counted, DeadLetterFault, Exit};
use crate::http::words::{messages, period, quoted};

/// A consumer that has never settled a delivery is suspect once it has held one for this long. Any other
/// holder is after [`STUCK_MS`].
const UNPROVEN_MS: u64 = 1000;
const STUCK_MS: u64 = 30_000;

/// How many findings of one kind name a client.
const MAX_NAMED: usize = 5;

/// A queue that gains fewer messages in a second, or has under two seconds' worth, is not growing.
const MIN_GROWTH: f64 = 1.0;

#[derive(Serialize)]
pub(super) struct Finding {
    kind: &'static str,
    text: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, kind: &'static str, text: String) {
        if self.0.iter().filter(|one| one.kind == kind).count() < MAX_NAMED {
            self.0.push(Finding { kind, text });
        }
    }
}

impl Facts {
    fn who(&self, channel: &ChannelView) -> String {
        let (user, remote) = (&channel.client.user, channel.client.peer.remote);
        match channel.client.name() {
            _ if !self.sees(user) => "of another user".to_owned(),
            "" => format!("{user} at {remote}"),
            name => format!("'{name}', {user} at {remote}"),
        }
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let mut found = Findings::default();
        for alarm in self
            .alarms
            .iter()
            .filter(|alarm| alarm.kind == Kind::DiskFull)
        {
            found.add("alarm", format!("On the whole broker, {}.", alarm.reason));
        }
        self.check_takers(&mut found);
        self.consumers
            .iter()
            .for_each(|one| check_consumer(one, || self.who(&one.channel), &mut found));
        self.check_dead_letters(&mut found);
        self.check_losses(&mut found);
        found.0
    }

    fn check_takers(&self, found: &mut Findings) {
        let stats = &self.queue.stats;
        let (delivered, redelivered) = (self.rate(Counted::Deliver), self.rate(Counted::Redeliver));
        let (coming, leaving) = (self.rate(Counted::Publish), self.rate(Counted::Leave));
        let is_pulled = self.diagnosis.pulls > 0 || delivered > 0.0;
        if stats.ready > 0 && stats.consumers == 0 {
            let pulls = if is_pulled {
                " Clients only pull from it."
            } else {
                ""
            };
            found.add(
                "no_consumer",
                format!(
                    "It has no consumer, and holds {} ready.{pulls}",
                    messages(stats.ready)
                ),
            );
        } else if coming - leaving >= MIN_GROWTH
            && stats.ready as f64 > 2.0 * (coming - leaving).max(leaving)
        {
            found.add(
                "growing",
                format!(
                    "It grows: {coming:.0} messages come in each second, and {leaving:.0} leave."
                ),
            );
        }
        if redelivered >= 1.0 && redelivered > delivered / 2.0 && leaving < redelivered / 2.0 {
            found.add("redelivery_loop", format!("Messages are requeued again and again: {redelivered:.0} redeliveries each second, and {leaving:.0} leave."));
        }
        for one in self.holdings.iter().filter(|one| one.oldest_ms >= STUCK_MS) {
            found.add("held_without_consumer", format!(
                "A channel ({}) holds {} with no consumer, the oldest for {}. They return when it closes.",
                self.who(&one.channel), messages(one.unacked), period(one.oldest_ms)
            ));
        }
    }

    fn check_dead_letters(&self, found: &mut Findings) {
        for fault in &self.diagnosis.dead_letter_faults {
            let (kind, text) = match fault {
                DeadLetterFault::MissingExchange(name) => (
                    "dead_letter_exchange_missing",
                    format!(
                        "Its dead-letter exchange '{name}' is missing, so dead letters reach no queue."
                    ),
                ),
                DeadLetterFault::NoRoute(name) => (
                    "dead_letter_no_route",
                    format!("Its dead-letter exchange '{name}' has no route for its dead letters."),
                ),
                DeadLetterFault::Full(name) => (
                    "dead_letter_target_full",
                    format!(
                        "Its dead-letter queue '{name}' is full, so dead letters have to wait here."
                    ),
                ),
                DeadLetterFault::Cycle(names) => (
                    "dead_letter_cycle",
                    format!(
                        "Its dead letters go in a cycle, through {} and back. One that comes back with no rejection on the way is dropped.",
                        quoted(names)
                    ),
                ),
            };
            found.add(kind, text);
        }
    }

    fn check_losses(&self, found: &mut Findings) {
        let account = &self.queue.stats.account;
        if self.diagnosis.is_full {
            found.add(
                "full",
                format!(
                    "It is full, and refuses publishes: {} so far.",
                    account.refused()
                ),
            );
        }
        if !self.diagnosis.is_full && account.refused() > 0 {
            found.add(
                "refused",
                format!(
                    "It has refused {} that did not fit its limits.",
                    messages(account.refused())
                ),
            );
        }
        for &(exit, count) in account.exits() {
            let cause = match (exit, exit.labels().1) {
                (Exit::Dropped(_), "rejected") => {
                    "that consumers rejected, since it has no dead-letter exchange"
                }
                (Exit::Dropped(_), "expired") => "that expired",
                (Exit::Dropped(_), "maxlen") => "for being over its length limit",
                (Exit::Dropped(_), _) => "for being over the delivery limit",
                (Exit::Unroutable, _) => "whose dead letters had no route",
                (Exit::Cyclic, _) => "whose dead letters went in a cycle",
                (Exit::Damaged, _) => "because of damage on the disk",
                _ => continue,
            };
            let text = format!("It has dropped {} {cause}.", messages(count));
            found.0.push(Finding {
                kind: "dropped",
                text,
            });
        }
    }
}

fn check_consumer(consumer: &ConsumerView, who: impl Fn() -> String, found: &mut Findings) {
    let name = || format!("Consumer '{}' ({})", consumer.tag, who());
    let oldest_ms = consumer.oldest_ms.unwrap_or(0);
    let holds = || {
        let effect = if consumer.is_saturated {
            " Its prefetch is used up, so it gets no more."
        } else {
            ""
        };
        format!(
            "holds {}, the oldest for {}.{effect}",
            messages(consumer.unacked),
            period(oldest_ms)
        )
    };
    if consumer.settled_ms.is_none() && oldest_ms >= UNPROVEN_MS {
        found.add(
            "never_acknowledges",
            format!(
                "{} has never acknowledged a message. It {}",
                name(),
                holds()
            ),
        );
    } else if oldest_ms >= STUCK_MS {
        found.add("slow_consumer", format!("{} {}", name(), holds()));
    }
    if consumer.is_clogged && consumer.meter.rate(Counted::Deliver, consumer.channel.now) == 0.0 {
        found.add(
            "not_reading",
            format!("{} has stopped reading from its connection.", name()),
        );
    }
}
