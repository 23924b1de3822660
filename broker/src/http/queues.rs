//! Lists, declares, purges and deletes queues.

use std::sync::Arc;

use axum::routing::{delete, get};
use mq_proto::amqp::Table;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::extract::{Body, Names, Query, switch};
use super::figures::{Balance, Depth, MessageStats, OF_QUEUE};
use super::listing::{LazyRow, Listing, Row, one};
use super::policies::Applied;
use super::samples::Window;
use super::{Caller, Result, Routes, connections, put};
use crate::core::{Command, Core, DeclareQueue, Millis, QueueView, Subject};
use crate::definitions::{QueueDefinition, table};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/queues", get(list))
        .route("/queues/{vhost}", get(list))
        .route(
            "/queues/{vhost}/{queue}",
            get(show).put(declare).delete(remove),
        )
        .route("/queues/{vhost}/{queue}/contents", delete(purge))
}

#[derive(Serialize)]
struct Queue {
    #[serde(flatten)]
    definition: QueueDefinition,
    #[serde(rename = "type")]
    kind: &'static str,
    node: Arc<str>,
    exclusive: bool,
    #[serde(with = "table")]
    effective_arguments: Table,
    state: &'static str,
    #[serde(flatten)]
    policy: Applied,
    #[serde(flatten)]
    depth: Depth,
    message_bytes: u64,
    message_bytes_ready: u64,
    consumers: usize,
    remembered_ids: u64,
    duplicates_dropped: u64,
    message_stats: MessageStats,
    account: Balance,
    #[serde(skip)]
    subject: Subject,
}

impl Queue {
    fn new(queue: QueueView, node: &Arc<str>, now: Millis) -> Self {
        Self {
            node: node.clone(),
            kind: if queue.is_quorum { "quorum" } else { "classic" },
            exclusive: queue.exclusive,
            state: "running",
            depth: Depth::of(&queue.stats),
            message_bytes: queue.stats.bytes,
            message_bytes_ready: queue.stats.ready_bytes,
            consumers: queue.stats.consumers,
            remembered_ids: queue.stats.remembered_ids,
            duplicates_dropped: queue.stats.duplicates,
            message_stats: MessageStats(OF_QUEUE, queue.stats.account.meter(), now),
            account: Balance::of(&queue.stats),
            subject: Subject::Queue(queue.key),
            policy: Applied([queue.policy, queue.operator_policy]),
            definition: queue.definition,
            effective_arguments: queue.effective_arguments,
        }
    }
}

impl Row for Queue {
    fn key(&self) -> (&str, &str) {
        (&self.definition.vhost, &self.definition.name)
    }

    fn field(&self, name: &str) -> Option<Value> {
        match name {
            "name" => Some(json!(self.definition.name)),
            "vhost" => Some(json!(self.definition.vhost)),
            "consumers" => Some(self.consumers.into()),
            "message_bytes" => Some(self.message_bytes.into()),
            _ => self.depth.field(name).or_else(|| {
                self.message_stats
                    .field(name.strip_prefix("message_stats.")?)
            }),
        }
    }
}

fn queue(caller: &Caller, names: &[String]) -> Result<Queue> {
    let (queues, now) = caller.view(names, |core, scope| {
        Ok((core.view_queues(scope)?, core.now()))
    })?;
    Ok(Queue::new(one(queues, "such queue")?, &caller.node(), now))
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let queues = caller.scan(&names, Core::scan_queues)?;
        let now = caller.app.driver.view(Core::now);
        let node = caller.node();
        Ok(queues.map(move |queue| Queue::new(queue, &node, now)))
    };
    listing.answer_with(find).await
}

async fn show(
    caller: Caller,
    Names(names): Names,
    Query(window): Query<Window>,
    listing: Listing,
) -> Result {
    #[derive(Serialize)]
    struct Detailed {
        #[serde(flatten)]
        queue: Value,
        consumer_details: Vec<LazyRow>,
    }

    let find = move || {
        let consumers = caller.scan(&names, Core::scan_consumers)?;
        let found = queue(&caller, &names)?;
        let mut queue = json!(found);
        window.add(&caller, &[found.subject], &mut queue, "")?;
        queue["rights"] = caller.rights(&names[0], &names[1]);
        queue["default_exchange_rights"] = caller.rights(&names[0], "");
        Ok(Detailed {
            consumer_details: consumers.map(connections::consumer(&caller)).collect(),
            queue,
        })
    };
    listing.answer_one_with(find).await
}

async fn declare(caller: Caller, Names(names): Names, body: Body) -> Result {
    let wanted: QueueDefinition = body.declaration().parse(&["vhost", "name"], &names)?;
    let existed = queue(&caller, &names).is_ok();
    let command = Command::DeclareQueue(Box::new(DeclareQueue {
        name: &wanted.name,
        passive: false,
        durable: wanted.durable,
        exclusive: false,
        auto_delete: wanted.auto_delete,
        arguments: wanted.arguments,
    }));
    caller.run(&wanted.vhost, command).await?;
    Ok(put(existed))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Conditions {
    #[serde(deserialize_with = "switch")]
    pub if_unused: bool,
    #[serde(deserialize_with = "switch")]
    if_empty: bool,
}

async fn remove(
    caller: Caller,
    Names(names): Names,
    Query(conditions): Query<Conditions>,
) -> Result {
    caller.view(&names, Core::view_queues)?;
    let delete = Command::DeleteQueue {
        name: &names[1],
        if_unused: conditions.if_unused,
        if_empty: conditions.if_empty,
    };
    caller.run(&names[0], delete).await
}

async fn purge(caller: Caller, Names(names): Names) -> Result {
    let purge = Command::Purge { queue: &names[1] };
    caller.run(&names[0], purge).await
}
