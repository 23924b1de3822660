//! Exports and imports definitions, in RabbitMQ's format.

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::get;
use foldhash::HashSet;
use futures_util::{FutureExt, StreamExt, stream};

use super::definitions_file::{self, MAX_ITEMS};
use super::upload::Upload;
use super::{Caller, Names, Result, Routes, report};
use crate::core::{Administration, Core, Role};
use crate::definitions::{Definitions, DestinationType};
use crate::login::MAX_HASHES;

const MAX_BYTES: usize = 128 << 20;

pub(super) fn routes() -> Routes {
    let both = get(export).post(import);
    Routes::new()
        .route("/definitions", both.clone())
        .route("/definitions/{vhost}", both)
}

async fn export(caller: Caller, Names(names): Names) -> Result {
    caller.require(Role::Administrator)?;
    let make = move || {
        let policies = caller.scan(&names, Core::scan_policies)?;
        let exchanges = caller.scan(&names, Core::scan_exchanges)?;
        let mut all = Definitions {
            users: caller.scan(&[], Core::scan_users)?.collect(),
            vhosts: caller.view(&names, Core::view_vhosts)?,
            permissions: caller.scan(&names, Core::scan_permissions)?.collect(),
            policies: policies.map(Arc::unwrap_or_clone).collect(),
            exchanges: exchanges.map(|exchange| exchange.definition).collect(),
            bindings: caller.scan(&names, Core::scan_bindings_from)?.collect(),
            ..Definitions::default()
        };
        let queues = caller.scan(&names, Core::scan_queues)?;
        // Scans are no snapshot, and a binding is exported only with both of its ends.
        let path = |vhost: &Arc<str>, name: &Arc<str>| (vhost.clone(), name.clone());
        let exchanges = all.exchanges.iter().map(|one| path(&one.vhost, &one.name));
        let exchanges: HashSet<_> = exchanges.collect();
        all.exchanges
            .retain(|one| !one.name.is_empty() && !one.name.starts_with("amq."));
        let shared = queues.filter(|queue| !queue.exclusive);
        all.queues.extend(shared.map(|queue| queue.definition));
        let queues = all.queues.iter().map(|one| path(&one.vhost, &one.name));
        let queues: HashSet<_> = queues.collect();
        all.bindings.retain(|binding| {
            let destinations = match binding.destination_type {
                DestinationType::Exchange => &exchanges,
                DestinationType::Queue => &queues,
            };
            exchanges.contains(&path(&binding.vhost, &binding.source))
                && destinations.contains(&path(&binding.vhost, &binding.destination))
        });
        // In a fixed order, so that two exports can be compared.
        all.queues.sort_by_key(|one| path(&one.vhost, &one.name));
        all.exchanges.sort_by_key(|one| path(&one.vhost, &one.name));
        all.bindings.sort_by_cached_key(|one| {
            let source = path(&one.vhost, &one.source);
            (source, one.destination.clone(), one.routing_key.clone())
        });
        if !names.is_empty() {
            (all.users, all.vhosts, all.permissions) = Default::default();
        }
        report::to_json(&all)
    };
    report::json(make).await
}

async fn import(caller: Caller, Names(names): Names, request: Request) -> Result {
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
    caller
        .administer_with(|| Ok(Administration::import(definitions)))
        .await
}
