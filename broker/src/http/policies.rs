//! Lists, sets and deletes policies.

use std::sync::Arc;

use axum::routing::get;
use mq_proto::amqp::Table;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Body, Caller, Listing, Names, Result, Routes, one, put};
use crate::core::{Administration, Core};
use crate::definitions::{PolicyDefinition, is_lower_limit, table};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/policies", get(list))
        .route("/policies/{vhost}", get(list))
        .route(
            "/policies/{vhost}/{policy}",
            get(show).put(set).delete(remove),
        )
}

/// The policy that applies to a queue or an exchange, and the operator policy.
pub(super) struct Applied(pub [Option<Arc<PolicyDefinition>>; 2]);

impl Serialize for Applied {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        let mut definition = Table::new();
        for (field, policy) in ["policy", "operator_policy"].iter().zip(&self.0) {
            let Some(policy) = policy else { continue };
            fields.serialize_entry(field, &policy.name)?;
            for (key, value) in policy.definition.iter() {
                if definition
                    .get(key)
                    .is_none_or(|other| !is_lower_limit(other, value))
                {
                    definition.insert(key, value.clone());
                }
            }
        }
        fields.serialize_entry("effective_policy_definition", &table::to_json(&definition))?;
        fields.end()
    }
}

fn policies(caller: &Caller, names: &[String]) -> Result<impl Iterator<Item = Value> + use<>> {
    let all = caller.scan(names, Core::scan_policies)?;
    Ok(all.map(|policy| json!(policy)))
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_with(move || policies(&caller, &names)).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_one(one(policies(&caller, &names)?, "such policy")?)
}

async fn set(caller: Caller, Names(names): Names, body: Body) -> Result {
    let existed = caller.scan(&names, Core::scan_policies)?.count() > 0;
    let make = move || {
        let policy = body.parse(&["vhost", "name"], &names)?;
        Ok(Administration::put_policy(policy)?)
    };
    caller.administer_with(make).await?;
    Ok(put(existed))
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    let vhost = &names[0];
    let name = &names[1];
    let request = Administration::DeletePolicy { vhost, name };
    caller.administer(request).await
}
