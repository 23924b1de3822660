//! Lists, sets and deletes the limits of virtual hosts and of users.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::http::StatusCode;
use axum::routing::{get, put as put_route};
use serde_json::{Map, Value, json};

use super::parameters::value_in;
use super::{ApiError, Body, Caller, Listing, Names, Result, Routes, put, report, users};
use crate::core::{Administration, Role};
use crate::definitions::{Component, ParameterDefinition, ParameterKey};

pub(super) fn routes() -> Routes {
    let of = |component: Component| {
        let path = component.name();
        Routes::new()
            .route(&format!("/{path}"), get(list))
            .route(&format!("/{path}/{{owner}}"), get(list))
            .route(
                &format!("/{path}/{{owner}}/{{name}}"),
                put_route(set).delete(remove),
            )
            .layer(Extension(component))
    };
    of(Component::VhostLimit).merge(of(Component::UserLimit))
}

fn key(component: Component, owner: &str, name: &str) -> ParameterKey {
    let names = match component {
        Component::UserLimit => ["", owner, name],
        _ => [owner, "", name],
    };
    ParameterKey::new(component, names)
}

/// The core keeps each limit apart, so that two requests for different ones cannot undo each other.
pub(super) fn split(
    component: Component,
    owner: &str,
    limits: Value,
) -> Result<Vec<ParameterDefinition>> {
    match limits {
        Value::Object(limits) => Ok(limits
            .into_iter()
            .map(|(name, value)| key(component, owner, &name).with(value))
            .collect()),
        // Erlang writes an empty table as an empty list.
        Value::Array(none) if none.is_empty() => Ok(Vec::new()),
        _ => Err(ApiError::bad_request("the limits must be an object")),
    }
}

/// The reverse of [`split`].
pub(super) fn by_owner(
    limits: impl Iterator<Item = ParameterDefinition>,
) -> BTreeMap<Arc<str>, Map<String, Value>> {
    let mut owners = BTreeMap::<_, Map<_, _>>::new();
    for ParameterDefinition { key, value } in limits {
        let owner = if key.user.is_empty() {
            key.vhost
        } else {
            key.user
        };
        owners
            .entry(owner)
            .or_default()
            .insert(key.name.to_string(), value);
    }
    owners
}

/// Gives a virtual host these limits, and no others.
pub(super) async fn replace(
    caller: &Caller,
    vhost: &str,
    limits: Vec<ParameterDefinition>,
) -> Result {
    caller.require(Role::Administrator)?;
    let (searcher, vhost) = (caller.clone(), vhost.to_owned());
    let earlier =
        report::search(move || searcher.parameters(Component::VhostLimit, Some(&vhost))).await?;
    let ended = earlier.filter(|old| limits.iter().all(|new| new.key != old.key));
    let removals: Vec<_> = ended
        .map(|old| Administration::DeleteParameter(old.key))
        .collect();
    let additions: Result<Vec<_>, _> = limits
        .into_iter()
        .map(Administration::put_parameter)
        .collect();
    for request in additions?.into_iter().chain(removals) {
        caller.administer(request).await?;
    }
    Ok(put(true))
}

async fn list(
    caller: Caller,
    Extension(component): Extension<Component>,
    Names(names): Names,
    listing: Listing,
) -> Result {
    let find = move || {
        let (field, vhost) = match (component, names.first()) {
            (Component::UserLimit, user) => {
                user.map(|user| users::named(&caller, user)).transpose()?;
                ("user", None)
            }
            (_, vhost) => ("vhost", vhost),
        };
        let all = by_owner(caller.parameters(component, vhost)?).into_iter();
        let named = all.filter(move |(owner, _)| names.first().is_none_or(|name| **owner == *name));
        Ok(named.map(move |(owner, limits)| json!({ field: owner, "value": limits })))
    };
    listing.answer_with(find).await
}

async fn set(
    caller: Caller,
    Extension(component): Extension<Component>,
    Names(names): Names,
    body: Body,
) -> Result {
    caller
        .put_parameter(key(component, &names[0], &names[1]).with(value_in(body)?))
        .await?;
    Ok(put(true))
}

/// As in RabbitMQ, a limit that is not set can be deleted too.
async fn remove(
    caller: Caller,
    Extension(component): Extension<Component>,
    Names(names): Names,
) -> Result {
    match caller
        .delete_parameter(key(component, &names[0], &names[1]))
        .await
    {
        Err(failure) if failure.status == StatusCode::NOT_FOUND => Ok(put(true)),
        outcome => outcome,
    }
}
