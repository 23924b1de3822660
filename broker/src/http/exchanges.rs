//! Lists, declares and deletes exchanges.

use axum::routing::get;
use serde::Serialize;
use serde_json::json;

use super::figures::{MessageStats, OF_EXCHANGE};
use super::policies::Applied;
use super::queues::Conditions;
use super::{Body, Caller, Listing, Names, Query, Result, Routes, Row, one, put};
use crate::core::{Command, Core, DeclareExchange, ExchangeView, Millis, Role};
use crate::definitions::{ExchangeDefinition, table};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/exchanges", get(list))
        .route("/exchanges/{vhost}", get(list))
        .route(
            "/exchanges/{vhost}/{exchange}",
            get(show).put(declare).delete(remove),
        )
}

#[derive(Serialize)]
struct Exchange {
    #[serde(flatten)]
    definition: ExchangeDefinition,
    #[serde(flatten)]
    policy: Applied,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_delayed: Option<u64>,
    message_stats: MessageStats,
    unroutable_keys: Vec<UnroutableKey>,
}

#[derive(Serialize)]
struct UnroutableKey {
    routing_key: String,
    messages: u64,
    last_at: u64,
}

impl Row for Exchange {
    fn key(&self) -> (&str, &str) {
        (&self.definition.vhost, &self.definition.name)
    }
}

impl Exchange {
    fn new(caller: &Caller, mut view: ExchangeView, now: Millis) -> Self {
        let ExchangeDefinition { vhost, name, .. } = &view.definition;
        let may_read = |core: &Core| core.rights(caller.user.principal(), vhost, name).read;
        if !(view.traffic.unroutable.is_empty()
            || Role::Monitoring.is_held_by(&caller.user)
            || caller.app.driver.view(may_read))
        {
            view.traffic.unroutable.clear();
        }
        let keys = view.traffic.unroutable.iter().map(|one| UnroutableKey {
            routing_key: table::text(&one.key),
            messages: one.count,
            last_at: one.last_at.0,
        });
        Self {
            unroutable_keys: keys.collect(),
            message_stats: MessageStats(OF_EXCHANGE, view.traffic.meter, now),
            definition: view.definition,
            policy: Applied([view.policy, None]),
            messages_delayed: view.delayed,
        }
    }
}

fn exchange(caller: &Caller, names: &[String]) -> Result<Exchange> {
    let (named, now) = caller.view(names, |core, scope| {
        Ok((core.view_exchanges(scope)?, core.now()))
    })?;
    Ok(Exchange::new(caller, one(named, "such exchange")?, now))
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let exchanges = caller.scan(&names, Core::scan_exchanges)?;
        let now = caller.app.driver.view(Core::now);
        Ok(exchanges.map(move |view| Exchange::new(&caller, view, now)))
    };
    listing.answer_with(find).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let mut answer = json!(exchange(&caller, &names)?);
    answer["rights"] = caller.rights(&names[0], &names[1]);
    listing.answer_one(answer)
}

async fn declare(caller: Caller, Names(names): Names, body: Body) -> Result {
    let wanted: ExchangeDefinition = body.declaration().parse(&["vhost", "name"], &names)?;
    let existed = exchange(&caller, &names).is_ok();
    let command = Command::DeclareExchange(Box::new(DeclareExchange {
        name: &wanted.name,
        kind: &wanted.kind,
        passive: false,
        durable: wanted.durable,
        auto_delete: wanted.auto_delete,
        internal: wanted.internal,
        arguments: wanted.arguments,
    }));
    caller.run(&wanted.vhost, command).await?;
    Ok(put(existed))
}

async fn remove(
    caller: Caller,
    Names(names): Names,
    Query(conditions): Query<Conditions>,
) -> Result {
    exchange(&caller, &names)?;
    let delete = Command::DeleteExchange {
        name: &names[1],
        if_unused: conditions.if_unused,
    };
    caller.run(&names[0], delete).await
}
