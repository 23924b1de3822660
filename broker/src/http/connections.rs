//! Connections, channels and consumers.

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use super::Routes;
use super::caller::Caller;
use super::extract::{Names, Query};
use super::failure::Result;
use super::listing::{Listing, one};
use crate::core::{Administration, ChannelView, ConnectionView, ConsumerView, Core, Dialect, Role};
use crate::definitions::table;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/connections", get(list))
        .route("/vhosts/{vhost}/connections", get(list))
        .route("/connections/{other}", get(show).delete(close))
        .route("/connections/{other}/channels", get(list_own_channels))
        .route(
            "/connections/username/{user}",
            get(list_of_user).delete(close_of_user),
        )
        .route("/channels", get(list_channels))
        .route("/vhosts/{vhost}/channels", get(list_channels))
        .route("/channels/{other}", get(show_channel))
        .route("/consumers", get(list_consumers))
        .route("/consumers/{vhost}", get(list_consumers))
}

fn connection(view: ConnectionView) -> Value {
    let (client, peer) = (&view.client, view.client.peer);
    let properties = table::to_json(&client.properties);
    json!({
        "name": view.name,
        "user": client.user,
        "vhost": client.vhost,
        "protocol": if client.dialect == Dialect::Amqp { "AMQP 0-9-1" } else { "mq 1" },
        "peer_host": peer.remote.ip(),
        "peer_port": peer.remote.port(),
        "host": peer.local.ip(),
        "port": peer.local.port(),
        "ssl": peer.tls,
        "state": if view.blocked { "blocked" } else { "running" },
        "channels": view.channels,
        "channel_max": client.max_channels,
        "timeout": client.heartbeat.unwrap_or_default().as_secs(),
        "connected_at": view.connected_at.0,
        "user_provided_name": properties.get("connection_name"),
        "client_properties": properties,
    })
}

fn channel_name(view: &ChannelView) -> String {
    format!("{} ({})", view.connection, view.number)
}

fn channel(view: ChannelView) -> Value {
    let remote = view.client.peer.remote;
    json!({
        "name": channel_name(&view),
        "number": view.number,
        "user": view.client.user,
        "vhost": view.vhost,
        "state": "running",
        "confirm": view.confirming,
        "transactional": view.transactional,
        "consumer_count": view.consumers,
        "messages_unacknowledged": view.unacked,
        "prefetch_count": view.prefetch,
        "global_prefetch_count": view.shared_prefetch,
        "connection_details": { "name": view.connection, "peer_host": remote.ip(), "peer_port": remote.port() },
    })
}

pub(super) fn consumer(view: ConsumerView) -> Value {
    let (channel, remote) = (&view.channel, view.channel.client.peer.remote);
    json!({
        "consumer_tag": view.tag,
        "queue": { "name": view.queue, "vhost": channel.vhost },
        "ack_required": !view.auto_ack,
        "exclusive": view.exclusive,
        "active": view.active,
        "prefetch_count": channel.prefetch,
        "channel_details": {
            "name": channel_name(channel),
            "number": channel.number,
            "connection_name": channel.connection,
            "user": channel.client.user,
            "peer_host": remote.ip(),
            "peer_port": remote.port(),
        },
    })
}

fn named(caller: &Caller, name: &str) -> Result<ConnectionView> {
    let all = caller.view(&[], |core, scope| Ok(core.view_connections(scope.user)))?;
    one(
        all.into_iter().filter(|view| *view.name == *name),
        format_args!("connection '{name}'"),
    )
}

async fn list(caller: Caller, Names(names): Names, Query(listing): Query<Listing>) -> Result {
    let mut all = caller.view(&names, |core, scope| {
        core.view_vhosts(scope)
            .map(|_| core.view_connections(scope.user))
    })?;
    all.retain(|view| {
        names
            .first()
            .is_none_or(|vhost| view.client.vhost.as_deref() == Some(vhost))
    });
    listing.answer(all.into_iter().map(connection)).await
}

async fn show(caller: Caller, Names(names): Names, Query(listing): Query<Listing>) -> Result {
    listing.answer_one(connection(named(&caller, &names[0])?))
}

fn closing<'a>(name: &'a str, headers: &'a HeaderMap) -> Administration<'a> {
    let reason = headers
        .get("x-reason")
        .and_then(|reason| reason.to_str().ok())
        .unwrap_or("Closed via the HTTP API");
    Administration::CloseConnection { name, reason }
}

async fn close(caller: Caller, Names(names): Names, headers: HeaderMap) -> Result {
    caller.administer(closing(&names[0], &headers)).await
}

fn of_user(caller: &Caller, user: &str) -> Result<Vec<ConnectionView>> {
    if *caller.user.name != *user {
        caller.require(Role::Monitoring)?;
    }
    let mut all = caller.view(&[], |core, scope| Ok(core.view_connections(scope.user)))?;
    all.retain(|view| *view.client.user == *user);
    Ok(all)
}

async fn list_of_user(
    caller: Caller,
    Names(names): Names,
    Query(listing): Query<Listing>,
) -> Result {
    listing
        .answer(of_user(&caller, &names[0])?.into_iter().map(connection))
        .await
}

async fn close_of_user(caller: Caller, Names(names): Names, headers: HeaderMap) -> Result {
    for view in of_user(&caller, &names[0])? {
        match caller.administer(closing(&view.name, &headers)).await {
            // It may have ended by itself meanwhile.
            Err(failure) if failure.status != StatusCode::NOT_FOUND => return Err(failure),
            _ => {}
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn list_own_channels(
    caller: Caller,
    Names(names): Names,
    Query(listing): Query<Listing>,
) -> Result {
    let name = named(&caller, &names[0])?.name;
    listing
        .answer(
            caller
                .view(&[], Core::view_channels)?
                .into_iter()
                .filter(move |view| view.connection == name)
                .map(channel),
        )
        .await
}

async fn list_channels(
    caller: Caller,
    Names(names): Names,
    Query(listing): Query<Listing>,
) -> Result {
    listing
        .answer(
            caller
                .view(&names, Core::view_channels)?
                .into_iter()
                .map(channel),
        )
        .await
}

async fn show_channel(
    caller: Caller,
    Names(names): Names,
    Query(listing): Query<Listing>,
) -> Result {
    let all = caller.view(&[], Core::view_channels)?;
    listing.answer_one(channel(one(
        all.into_iter()
            .filter(|view| channel_name(view) == names[0]),
        "such channel",
    )?))
}

async fn list_consumers(
    caller: Caller,
    Names(names): Names,
    Query(listing): Query<Listing>,
) -> Result {
    let mut all = caller.view(&names, Core::view_consumers)?;
    if !Role::Monitoring.is_held_by(&caller.user) {
        all.retain(|view| view.channel.client.user == caller.user.name);
    }
    listing.answer(all.into_iter().map(consumer)).await
}
