//! Policies.

use std::sync::Arc;

use axum::routing::get;
use mq_proto::amqp::Table;
use serde::Serialize;
use serde_json::{Value, json};

use super::Routes;
use super::call::put;
use super::caller::Caller;
use super::extract::{Body, Names, Query};
use super::failure::Result;
use super::listing::{Listing, one};
use crate::core::{Administration, Core};
use crate::definitions::{PolicyDefinition, table};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/policies", get(list))
        .route("/policies/{vhost}", get(list))
        .route(
            "/policies/{vhost}/{policy}",
            get(show).put(set).delete(remove),
        )
}

/// The policy that applies to a queue or an exchange.
#[derive(Serialize)]
pub(super) struct Applied {
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Arc<str>>,
    #[serde(with = "table")]
    effective_policy_definition: Table,
}

impl Applied {
    pub(super) fn new(policy: Option<&PolicyDefinition>) -> Self {
        let (policy, definition) = policy
            .map(|policy| (policy.name.clone(), policy.definition.clone()))
            .unzip();
        Self {
            policy,
            effective_policy_definition: definition.unwrap_or_default(),
        }
    }
}

fn policies(caller: &Caller, names: &[String]) -> Result<Vec<Value>> {
    let policies = caller.view(names, Core::view_policies)?.into_iter();
    Ok(policies
        .filter(|policy| names.get(1).is_none_or(|name| *policy.name == **name))
        .map(|policy| json!(policy))
        .collect())
}

async fn list(caller: Caller, Names(names): Names, Query(listing): Query<Listing>) -> Result {
    listing.answer(policies(&caller, &names)?).await
}

async fn show(caller: Caller, Names(names): Names, Query(listing): Query<Listing>) -> Result {
    listing.answer_one(one(policies(&caller, &names)?, "such policy")?)
}

async fn set(caller: Caller, Names(names): Names, body: Body) -> Result {
    let existed = !policies(&caller, &names)?.is_empty();
    caller
        .administer(Administration::PutPolicy(
            body.parse(&["vhost", "name"], &names)?,
        ))
        .await
        .map(|_| put(existed))
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    caller
        .administer(Administration::DeletePolicy {
            vhost: &names[0],
            name: &names[1],
        })
        .await
}
