//! Explains one queue: who fills it, who holds its messages, what has left it, and what looks wrong.

mod findings;

use std::sync::Arc;

use axum::routing::get;
use serde_json::{Value, json};

use super::connections::{channel_details, channel_name, protocol};
use super::figures::{Balance, Depth, MessageStats, OF_QUEUE};
use super::{Caller, Names, Result, Routes, one, report};
use crate::alarms::{self, Alarm};
use crate::core::{
    ConsumerView, Core, Counted, Diagnosis, Holding, Millis, Published, Publisher, QueueView, Role,
};

/// The most holders that an answer lists. Those with the oldest deliveries come first.
const MAX_HOLDERS: usize = 100;

pub(super) fn routes() -> Routes {
    Routes::new().route("/queues/{vhost}/{queue}/why", get(why))
}

/// All that is known of a queue. Its parts are taken one after another.
struct Facts {
    queue: QueueView,
    diagnosis: Diagnosis,
    consumers: Vec<ConsumerView>,
    holdings: Vec<Holding>,
    alarms: Vec<Alarm>,
    now: Millis,
    node: Arc<str>,
    /// The user who asks, unless that user may see all connections.
    sees_only: Option<Arc<str>>,
}

async fn why(caller: Caller, Names(names): Names) -> Result {
    let make = move || report::to_json(&Facts::gather(&caller, &names)?.to_json());
    report::answer(&report::LOOKUPS, report::JSON, make).await
}

impl Facts {
    /// It blocks.
    fn gather(caller: &Caller, names: &[String]) -> Result<Self> {
        let mut holdings: Vec<_> = caller.scan(names, Core::scan_holdings)?.collect();
        holdings.dedup_by(|later, first| {
            let is_same = channel_name(&later.channel) == channel_name(&first.channel);
            first.unacked += if is_same { later.unacked } else { 0 };
            is_same
        });
        let driver = &caller.app.driver;
        Ok(Self {
            node: caller.node(),
            holdings,
            consumers: caller.scan(names, Core::scan_consumers)?.collect(),
            diagnosis: caller.inspect(names, Core::diagnose)?,
            queue: one(caller.view(names, Core::view_queues)?, "such queue")?,
            alarms: alarms::find(driver.node(), Some(driver), None)?,
            now: driver.view(Core::now),
            sees_only: (!Role::Monitoring.is_held_by(&caller.user))
                .then(|| caller.user.name.clone()),
        })
    }

    fn sees(&self, user: &str) -> bool {
        self.sees_only.as_deref().is_none_or(|own| own == user)
    }

    fn rate(&self, what: Counted) -> f64 {
        self.queue.stats.account.meter().rate(what, self.now)
    }

    /// `None` if it is not getting shorter.
    fn empty_in_ms(&self) -> Option<u64> {
        let decline = self.rate(Counted::Leave) - self.rate(Counted::Publish);
        match self.queue.stats.held() {
            0 => Some(0),
            held => (decline > 0.0).then(|| (held as f64 * 1000.0 / decline).ceil() as u64),
        }
    }

    fn to_json(&self) -> Value {
        let stats = &self.queue.stats;
        let of_consumers = self.consumers.iter().filter(|one| one.unacked > 0);
        let of_consumers =
            of_consumers.map(|one| (one.oldest_ms, one.unacked, Some(&one.tag), &one.channel));
        let others = self
            .holdings
            .iter()
            .map(|one| (Some(one.oldest_ms), one.unacked, None, &one.channel));
        let mut holders: Vec<_> = of_consumers.chain(others).collect();
        holders.sort_by_key(|&(oldest_ms, ..)| std::cmp::Reverse(oldest_ms));
        let holders =
            holders
                .into_iter()
                .take(MAX_HOLDERS)
                .map(|(oldest_ms, unacked, tag, channel)| {
                    json!({
                        "consumer_tag": tag,
                        "channel_details": self.sees(&channel.client.user).then(|| channel_details(channel, &self.node)),
                        "messages_unacknowledged": unacked,
                        "oldest_unacknowledged_ms": oldest_ms,
                    })
                });
        let mut publishers: Vec<_> = self.diagnosis.publishers.iter().collect();
        publishers.sort_by_key(|one| std::cmp::Reverse(one.last_at));
        json!({
            "name": self.queue.definition.name,
            "vhost": self.queue.definition.vhost,
            "findings": self.findings(),
            "depth": Depth::of(stats),
            "consumers": stats.consumers,
            "message_stats": MessageStats(OF_QUEUE, stats.account.meter(), self.now),
            "empty_in_ms": self.empty_in_ms(),
            "account": Balance::of(stats),
            "publishers": Value::from_iter(publishers.into_iter().map(|one| self.publisher(one))),
            "holders": holders.collect::<Value>(),
        })
    }

    fn publisher(&self, published: &Published) -> Value {
        let mut row = match &published.by {
            Publisher::Client(_, identity) if !self.sees(&identity.user) => {
                json!({ "kind": "client" })
            }
            Publisher::Client(_, identity) => json!({
                "kind": "client",
                "name": identity.connection,
                "user": identity.user,
                "client": identity.client,
                "protocol": protocol(identity.dialect),
            }),
            Publisher::DeadLetters(name) => json!({ "kind": "dead_letters", "name": name }),
            Publisher::Redrive(name) => json!({ "kind": "redrive", "name": name }),
            Publisher::DelayedExchange(name) => json!({ "kind": "delayed_exchange", "name": name }),
        };
        row["messages"] = published.messages.into();
        row["last_published_ms"] = self.now.0.saturating_sub(published.last_at.0).into();
        row
    }
}
