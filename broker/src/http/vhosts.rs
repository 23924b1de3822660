//! Lists, creates and deletes virtual hosts.

use axum::routing::{get, post};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::figures::{Depth, MessageStats, OF_CLIENTS, Outflow};
use super::samples::Window;
use super::{Body, Caller, Listing, Names, Query, Result, Routes, Row, one, put};
use crate::core::{Administration, Core, Role, Subject};
use crate::definitions::{Component, ParameterKey, VhostDefinition};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/vhosts", get(list))
        .route("/vhosts/{vhost}", get(show).put(declare).delete(remove))
        .route(
            "/vhosts/{vhost}/deletion/protection",
            post(protect).delete(unprotect),
        )
}

/// Apart from the protection, it is only stored.
#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Metadata {
    description: String,
    #[serde(deserialize_with = "crate::definitions::tags")]
    tags: Vec<String>,
    tracing: bool,
    protected_from_deletion: bool,
}

impl Metadata {
    pub(super) fn key(vhost: &str) -> ParameterKey {
        ParameterKey::new(Component::VhostMetadata, [vhost, "", ""])
    }

    fn of(caller: &Caller, vhost: &str) -> Self {
        caller
            .parameter(&Self::key(vhost))
            .and_then(|value| serde_json::from_value(value).ok())
            .unwrap_or_default()
    }

    /// With the fields that are given in place of its own; `None` if they change nothing.
    pub(super) fn changed_by(&self, given: &Map<String, Value>) -> Result<Option<Value>> {
        let mut fields = json!(self).as_object().cloned().unwrap_or_default();
        for (name, own) in &mut fields {
            given
                .get(name)
                .filter(|value| !value.is_null())
                .inspect(|&value| own.clone_from(value));
        }
        let changed: Self = Body(fields).parse(&[], &[])?;
        Ok((changed != *self).then(|| json!(changed)))
    }
}

/// A virtual host as RabbitMQ describes it, with most fields twice.
pub(super) fn describe(caller: &Caller, definition: &VhostDefinition) -> Value {
    let mut metadata = json!(Metadata::of(caller, &definition.name));
    metadata["default_queue_type"] = json!(definition.default_queue_type);
    let mut row = metadata.clone();
    metadata
        .as_object_mut()
        .map(|fields| fields.shift_remove("tracing"));
    (row["name"], row["metadata"]) = (json!(definition.name), metadata);
    row
}

#[derive(Serialize)]
struct Vhost {
    #[serde(flatten)]
    definition: Value,
    #[serde(flatten)]
    depth: Depth,
    message_stats: MessageStats,
    account: Outflow,
    #[serde(skip)]
    subject: Subject,
}

impl Row for Vhost {
    fn key(&self) -> (&str, &str) {
        ("", self.definition["name"].as_str().unwrap_or_default())
    }
}

fn vhosts(caller: &Caller, names: &[String]) -> Result<Vec<Vhost>> {
    let (vhosts, accounts, now) = caller.view(names, |core, scope| {
        Ok((core.view_vhosts(scope)?, core.accounts(scope)?, core.now()))
    })?;
    let mut depths = HashMap::<_, Depth>::default();
    for queue in caller.scan(names, Core::scan_queues)? {
        let vhost = queue.definition.vhost.clone();
        depths.entry(vhost).or_default().add(&queue.stats);
    }
    let rows = vhosts
        .into_iter()
        .zip(accounts)
        .map(|(definition, (key, account))| Vhost {
            depth: depths.remove(&definition.name).unwrap_or_default(),
            message_stats: MessageStats(OF_CLIENTS, account.meter(), now),
            account: Outflow::of([&account]),
            subject: Subject::Vhost(key),
            definition: describe(caller, &definition),
        });
    Ok(rows.collect())
}

async fn list(caller: Caller, listing: Listing) -> Result {
    listing.answer_with(move || vhosts(&caller, &[])).await
}

async fn show(
    caller: Caller,
    Names(names): Names,
    Query(window): Query<Window>,
    listing: Listing,
) -> Result {
    let find = move || {
        let vhost = one(vhosts(&caller, &names)?, "such vhost")?;
        let mut answer = json!(vhost);
        window.add(&caller, &[vhost.subject], &mut answer, "")?;
        Ok(answer)
    };
    listing.answer_one_with(find).await
}

/// Fields that the body leaves out keep their values.
async fn declare(caller: Caller, Names(names): Names, body: Body) -> Result {
    let existed = caller.app.driver.view(|core| core.has_vhost(&names[0]));
    let metadata = Metadata::of(&caller, &names[0]).changed_by(&body.0)?;
    let metadata = metadata
        .map(|value| Administration::put_parameter(Metadata::key(&names[0]).with(value)))
        .transpose()?;
    let vhost = Administration::PutVhost(body.parse(&["name"], &names)?);
    for request in [vhost].into_iter().chain(metadata) {
        caller.administer(request).await?;
    }
    Ok(put(existed))
}

async fn protect(caller: Caller, Names(names): Names) -> Result {
    set_protection(caller, &names[0], true).await
}

async fn unprotect(caller: Caller, Names(names): Names) -> Result {
    set_protection(caller, &names[0], false).await
}

async fn set_protection(caller: Caller, vhost: &str, protected_from_deletion: bool) -> Result {
    let metadata = Metadata {
        protected_from_deletion,
        ..Metadata::of(&caller, vhost)
    };
    caller
        .put_parameter(Metadata::key(vhost).with(json!(metadata)))
        .await?;
    Ok(put(true))
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    caller.require(Role::Administrator)?;
    caller.view(&names, Core::view_vhosts)?;
    let request = Administration::DeleteVhost(&names[0]);
    caller.administer(request).await
}
