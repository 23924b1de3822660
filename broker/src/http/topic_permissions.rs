//! Lists, sets and deletes topic permissions.

use std::sync::Arc;

use axum::routing::{delete, get};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Body, Caller, Listing, Names, Result, Routes, put, report, users};
use crate::definitions::{Component, ParameterDefinition, ParameterKey};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/topic-permissions", get(list))
        .route("/vhosts/{vhost}/topic-permissions", get(list))
        .route("/users/{user}/topic-permissions", get(list_of_user))
        .route(
            "/topic-permissions/{vhost}/{user}",
            get(list).put(set).delete(remove),
        )
        .route("/topic-permissions/{vhost}/{user}/{name}", delete(remove))
}

#[derive(Deserialize)]
pub(super) struct TopicPermission {
    user: Arc<str>,
    vhost: Arc<str>,
    exchange: Arc<str>,
    write: String,
    read: String,
}

impl From<TopicPermission> for ParameterDefinition {
    fn from(it: TopicPermission) -> Self {
        let key = ParameterKey::new(
            Component::TopicPermission,
            [&it.vhost, &it.user, &it.exchange],
        );
        key.with(json!({ "write": it.write, "read": it.read }))
    }
}

/// `names` are a virtual host, a user and an exchange, or fewer. From a user on, something must be found.
fn find(caller: &Caller, names: &[String]) -> Result<Vec<ParameterDefinition>> {
    let mut all: Vec<_> = caller
        .parameters(Component::TopicPermission, names.first())?
        .collect();
    all.retain(|one| {
        [&one.key.user, &one.key.name]
            .iter()
            .zip(names.iter().skip(1))
            .all(|(own, name)| ***own == **name)
    });
    if all.is_empty() && names.len() > 1 {
        return Err(ApiError::not_found("such topic permissions"));
    }
    Ok(all)
}

pub(super) fn rows(caller: &Caller, names: &[String]) -> Result<Vec<Value>> {
    let describe = |ParameterDefinition { key, value }| json!({ "user": key.user, "vhost": key.vhost, "exchange": key.name, "write": value["write"], "read": value["read"] });
    Ok(find(caller, names)?.into_iter().map(describe).collect())
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_with(move || rows(&caller, &names)).await
}

async fn list_of_user(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    users::named(&caller, &names[0])?;
    let find = move || {
        Ok(rows(&caller, &[])?
            .into_iter()
            .filter(move |row| row["user"] == names[0]))
    };
    listing.answer_with(find).await
}

async fn set(caller: Caller, Names(names): Names, body: Body) -> Result {
    let permission: TopicPermission = body.parse(&["vhost", "user"], &names)?;
    caller.put_parameter(permission.into()).await
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    let searcher = caller.clone();
    for permission in report::search(move || find(&searcher, &names)).await? {
        caller.delete_parameter(permission.key).await?;
    }
    Ok(put(true))
}
