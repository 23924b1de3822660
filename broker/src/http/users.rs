//! Lists, sets and deletes users and their permissions.

use axum::routing::{get, post};
use foldhash::HashSet;
use serde_json::{Map, Value, json};

use super::{ApiError, Body, Caller, Listing, Names, Result, Routes, limits, one, put};
use crate::core::{Administration, Core, Role};
use crate::definitions::{Component, UserDefinition};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/users", get(list))
        .route("/users/without-permissions", get(list_without_permissions))
        .route("/users/bulk-delete", post(remove_many))
        .route("/users/{user}", get(show).put(set).delete(remove))
        .route("/users/{user}/permissions", get(list_own_permissions))
        .route("/permissions", get(list_permissions))
        .route("/vhosts/{vhost}/permissions", get(list_permissions))
        .route(
            "/permissions/{vhost}/{user}",
            get(show_permission)
                .put(set_permission)
                .delete(remove_permission),
        )
}

pub(super) fn named(caller: &Caller, name: &str) -> Result<UserDefinition> {
    caller.require(Role::Administrator)?;
    let user = caller.app.driver.view(|core| core.user(name).cloned());
    one(user, format_args!("user '{name}'"))
}

/// Gives users their limits.
pub(super) fn describer(caller: &Caller) -> Result<impl FnMut(UserDefinition) -> Value + use<>> {
    let mut limits = limits::by_owner(caller.parameters(Component::UserLimit, None)?);
    Ok(move |user: UserDefinition| {
        let mut row = json!(user);
        row["limits"] = limits.remove(&user.name).unwrap_or_default().into();
        row
    })
}

async fn list(caller: Caller, listing: Listing) -> Result {
    let find = move || Ok(caller.scan(&[], Core::scan_users)?.map(describer(&caller)?));
    listing.answer_with(find).await
}

async fn list_without_permissions(caller: Caller, listing: Listing) -> Result {
    let find = move || {
        let permitted: HashSet<_> = caller
            .scan(&[], Core::scan_permissions)?
            .map(|one| one.user)
            .collect();
        let users = caller
            .scan(&[], Core::scan_users)?
            .filter(move |user| !permitted.contains(&user.name));
        Ok(users.map(describer(&caller)?))
    };
    listing.answer_with(find).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing
        .answer_one_with(move || Ok(describer(&caller)?(named(&caller, &names[0])?)))
        .await
}

async fn remove_many(caller: Caller, body: Body) -> Result {
    #[derive(serde::Deserialize)]
    struct Many {
        users: Vec<String>,
    }

    caller.require(Role::Administrator)?;
    for name in body.parse::<Many>(&[], &[])?.users {
        if named(&caller, &name).is_ok() {
            caller.administer(Administration::DeleteUser(&name)).await?;
        }
        tokio::task::yield_now().await;
    }
    Ok(put(true))
}

/// Takes a user's `password` out, to be hashed. An empty one stands for an empty hash.
pub(super) fn take_password(user: &mut Map<String, Value>) -> Result<Option<String>> {
    user.retain(|_, value| !value.is_null());
    match user.remove("password") {
        None => Ok(None),
        Some(_) if user.contains_key("password_hash") => Err(ApiError::bad_request(
            "give password or password_hash, not both",
        )),
        Some(Value::String(password)) => {
            user.insert("password_hash".to_owned(), "".into());
            Ok(Some(password).filter(|password| !password.is_empty()))
        }
        Some(_) => Err(ApiError::bad_request("password must be a string")),
    }
}

/// Fields that the body leaves out keep their values.
async fn set(caller: Caller, Names(names): Names, Body(mut given): Body) -> Result {
    caller.require(Role::Administrator)?;
    let password = take_password(&mut given)?;
    let has_hash = given.contains_key("password_hash");
    let has_tags = given.contains_key("tags");
    let mut user: UserDefinition = Body(given).parse(&["name"], &names)?;
    if let Some(password) = password {
        user.password = caller
            .app
            .driver
            .node()
            .logins()
            .hash_password(password)
            .await;
    }
    let existing = named(&caller, &names[0]).ok();
    match &existing {
        Some(existing) => {
            if !has_hash {
                user.password = existing.password.clone();
            }
            if !has_tags {
                user.tags = existing.tags.clone();
            }
        }
        None if !has_hash && !has_tags => {
            return Err(ApiError::bad_request(
                "a new user needs a password, a password_hash or tags",
            ));
        }
        None => {}
    }
    caller.administer(Administration::PutUser(user)).await?;
    Ok(put(existing.is_some()))
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    let request = Administration::DeleteUser(&names[0]);
    caller.administer(request).await
}

/// The permissions in all virtual hosts or in one, or those of one user in one virtual host.
fn permissions(caller: &Caller, names: &[String]) -> Result<impl Iterator<Item = Value> + use<>> {
    let all = caller.scan(names, Core::scan_permissions)?;
    Ok(all.map(|permission| json!(permission)))
}

async fn list_permissions(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || permissions(&caller, &names);
    listing.answer_with(find).await
}

async fn list_own_permissions(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    named(&caller, &names[0])?;
    let find = move || Ok(permissions(&caller, &[])?.filter(move |one| one["user"] == names[0]));
    listing.answer_with(find).await
}

async fn show_permission(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_one(one(permissions(&caller, &names)?, "such permissions")?)
}

async fn set_permission(caller: Caller, Names(names): Names, body: Body) -> Result {
    let existed = permissions(&caller, &names)?.count() > 0;
    let make = move || {
        let permission = body.parse(&["vhost", "user"], &names)?;
        Ok(Administration::put_permission(permission)?)
    };
    caller.administer_with(make).await?;
    Ok(put(existed))
}

async fn remove_permission(caller: Caller, Names(names): Names) -> Result {
    let vhost = &names[0];
    let user = &names[1];
    let request = Administration::DeletePermission { vhost, user };
    caller.administer(request).await
}
