//! Lists connections, channels and consumers, and closes connections.

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use super::figures::{MessageStats, OF_CLIENTS, OF_CONSUMER};
use super::listing::{LazyRow, Listing, one, report};
use super::{Caller, Names, Result, Routes};
use crate::core::{
    Administration, ChannelView, Client, ConnectionView, ConsumerView, Core, Dialect, Role,
};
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

/// What a search finds a client by.
fn terms(client: &Client) -> String {
    let product = client
        .properties
        .get("product")
        .and_then(|value| value.as_str());
    [&client.user, client.name(), product.unwrap_or_default()].join("\n")
}

fn connection(caller: &Caller) -> impl Fn(ConnectionView) -> LazyRow + use<> {
    let node = caller.node();
    move |view| {
        let vhost = view.vhosts.first().cloned().unwrap_or_default();
        let (terms, node) = (terms(&view.client), node.clone());
        LazyRow::new(vhost, view.name.clone(), move || {
            connection_json(&view, &node)
        })
        .found_by(terms)
    }
}

fn connection_json(view: &ConnectionView, node: &str) -> Value {
    let client = &view.client;
    let peer = &client.peer;
    let properties = table::to_json(&client.properties);
    json!({
        "name": view.name,
        "node": node,
        "user": client.user,
        "vhost": view.vhosts.first().filter(|_| view.vhosts.len() == 1),
        "vhosts": view.vhosts,
        "protocol": protocol(client.dialect),
        "message_stats": MessageStats(OF_CLIENTS, view.meter, view.now),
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

pub(super) fn protocol(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Amqp => "AMQP 0-9-1",
        Dialect::Native => "mq 1",
        Dialect::Http => "HTTP",
    }
}

pub(super) fn channel_name(view: &ChannelView) -> String {
    format!("{} ({})", view.connection, view.number)
}

fn channel(caller: &Caller) -> impl Fn(ChannelView) -> LazyRow + use<> {
    let node = caller.node();
    move |view| {
        let (terms, node) = (terms(&view.client), node.clone());
        LazyRow::new(view.vhost.clone(), channel_name(&view).into(), move || {
            channel_json(&view, &node)
        })
        .found_by(terms)
    }
}

fn channel_json(view: &ChannelView, node: &str) -> Value {
    let remote = view.client.peer.remote;
    json!({
        "name": channel_name(view),
        "number": view.number,
        "node": node,
        "user": view.client.user,
        "client": view.client.name(),
        "vhost": view.vhost,
        "state": "running",
        "confirm": view.confirming,
        "transactional": view.transactional,
        "consumer_count": view.consumers,
        "messages_unconfirmed": view.unconfirmed,
        "messages_unacknowledged": view.unacked,
        "prefetch_count": view.prefetch,
        "global_prefetch_count": view.shared_prefetch,
        "message_stats": MessageStats(OF_CLIENTS, view.meter, view.now),
        "connection_details": { "name": view.connection, "peer_host": remote.ip(), "peer_port": remote.port() },
    })
}

pub(super) fn consumer(caller: &Caller) -> impl Fn(ConsumerView) -> LazyRow + use<> {
    let node = caller.node();
    move |view| {
        let terms = [
            &*view.tag,
            &view.queue,
            &view.channel.connection,
            &*terms(&view.channel.client),
        ]
        .join("\n");
        let node = node.clone();
        LazyRow::new(Default::default(), Default::default(), move || {
            consumer_json(&view, &node)
        })
        .found_by(terms)
    }
}

fn consumer_json(view: &ConsumerView, node: &str) -> Value {
    let channel = &view.channel;
    let priority = (view.priority != 0).then(|| ("x-priority", json!(view.priority)));
    let timeout = view.timeout_ms.map(|ms| ("x-consumer-timeout", json!(ms)));
    let arguments = Value::from_iter(priority.into_iter().chain(timeout));
    json!({
        "consumer_tag": view.tag,
        "queue": { "name": view.queue, "vhost": channel.vhost },
        "ack_required": !view.auto_ack,
        "exclusive": view.exclusive,
        "active": view.active,
        "prefetch_count": channel.prefetch,
        "messages_unacknowledged": view.unacked,
        "oldest_unacknowledged_ms": view.oldest_ms,
        "last_settled_ms": view.settled_ms,
        "message_stats": MessageStats(OF_CONSUMER, view.meter, channel.now),
        "arguments": arguments,
        "consumer_timeout": view.timeout_ms.unwrap_or(0),
        "channel_details": channel_details(channel, node),
    })
}

pub(super) fn channel_details(channel: &ChannelView, node: &str) -> Value {
    let remote = channel.client.peer.remote;
    json!({
        "name": channel_name(channel),
        "number": channel.number,
        "node": node,
        "connection_name": channel.connection,
        "user": channel.client.user,
        "client": channel.client.name(),
        "peer_host": remote.ip(),
        "peer_port": remote.port(),
    })
}

fn named(caller: &Caller, name: &str) -> Result<ConnectionView> {
    let all = caller.scan(&[], Core::scan_connections)?;
    let named = all.filter(|view| *view.name == *name);
    one(named, format_args!("connection '{name}'"))
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        Ok(caller
            .scan(&names, Core::scan_connections)?
            .map(connection(&caller)))
    };
    listing.answer_with(find).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || named(&caller, &names[0]).map(connection(&caller));
    listing.answer_one_with(find).await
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
    let all = caller.scan(&[], Core::scan_connections)?;
    Ok(all.filter(|view| *view.client.user == *user).collect())
}

async fn list_of_user(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        Ok(of_user(&caller, &names[0])?
            .into_iter()
            .map(connection(&caller)))
    };
    listing.answer_with(find).await
}

async fn close_of_user(caller: Caller, Names(names): Names, headers: HeaderMap) -> Result {
    let searcher = caller.clone();
    for view in report::search(move || of_user(&searcher, &names[0])).await? {
        // A close may be answered without a wait, and other clients need this thread too.
        tokio::task::yield_now().await;
        match caller.administer(closing(&view.name, &headers)).await {
            // The connection may have ended by itself meanwhile.
            Err(failure) if failure.status != StatusCode::NOT_FOUND => return Err(failure),
            _ => {}
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn list_own_channels(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let name = named(&caller, &names[0])?.name;
        let all = caller.scan(&[], Core::scan_channels)?;
        Ok(all
            .filter(move |view| view.connection == name)
            .map(channel(&caller)))
    };
    listing.answer_with(find).await
}

async fn list_channels(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        Ok(caller
            .scan(&names, Core::scan_channels)?
            .map(channel(&caller)))
    };
    listing.answer_with(find).await
}

async fn show_channel(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let all = caller.scan(&[], Core::scan_channels)?;
        let named = all.filter(|view| channel_name(view) == names[0]);
        one(named, "such channel").map(channel(&caller))
    };
    listing.answer_one_with(find).await
}

async fn list_consumers(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let all = caller.scan(&names, Core::scan_consumers)?;
        let monitors = Role::Monitoring.is_held_by(&caller.user);
        let user = caller.user.name.clone();
        let visible = all.filter(move |view| monitors || view.channel.client.user == user);
        Ok(visible.map(consumer(&caller)))
    };
    listing.answer_with(find).await
}
