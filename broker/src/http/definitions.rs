//! Exports and imports definitions, in RabbitMQ's format.

use axum::extract::Request;
use axum::routing::get;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::definitions_file::{self, MAX_BYTES, MAX_ITEMS};
use super::request_session::COMPILING;
use super::upload::Upload;
use super::{Caller, Names, Query, Result, Routes, report};
use crate::core::{Administration, Core, Import, ImportMode, Role};
use crate::login::MAX_HASHES;

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    mode: ImportMode,
}

pub(super) fn routes() -> Routes {
    let both = get(export).post(import);
    Routes::new()
        .route("/definitions", both.clone())
        .route("/definitions/{vhost}", both)
}

async fn export(caller: Caller, Names(names): Names) -> Result {
    caller.require(Role::Administrator)?;
    report::json(move || super::export::write(&caller, &names)).await
}

async fn import(
    caller: Caller,
    Names(names): Names,
    Query(Options { mode }): Query<Options>,
    request: Request,
) -> Result {
    let upload = Upload::receive(request, MAX_BYTES).await?;
    caller.require(Role::Administrator)?;
    let vhost = names.first().cloned();
    if vhost.is_some() {
        caller.view(&names, Core::view_vhosts)?;
    }
    let read = move |text: &str| definitions_file::read(text, vhost);
    let (mut definitions, passwords) = upload.parse(MAX_ITEMS, read).await?;
    let logins = caller.app.driver.node().logins();
    let mut hashes = stream::iter(passwords)
        .map(|(index, password)| {
            logins
                .hash_password(password)
                .map(move |hash| (index, hash))
        })
        .buffer_unordered(MAX_HASHES);
    while let Some((index, hash)) = hashes.next().await {
        definitions.users[index].password = hash;
    }
    let import = report::limited(&COMPILING, move || Ok(Import::new(definitions, mode)))
        .await?
        .0;
    if mode == ImportMode::All {
        return caller.administer(Administration::Import(import)).await;
    }
    caller
        .administer(Administration::Import(import.clone()))
        .await?;
    report::json(move || report::to_json(&json!({ "refused": import.problems() }))).await
}
