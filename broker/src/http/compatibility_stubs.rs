//! Answers about things that RabbitMQ has and this broker has not, which tools ask for all the same.

use axum::routing::get;
use serde_json::{Value, json};

use super::{Caller, Listing, Result, Routes};

/// Empty, so that a script that takes an inventory of a broker runs to its end.
const LISTS: [&str; 4] = [
    "/federation-links",
    "/federation-links/{vhost}",
    "/deprecated-features",
    "/deprecated-features/used",
];

/// This broker has no flags. NServiceBus does not start unless these are on.
const FEATURE_FLAGS: [&str; 2] = ["quorum_queue", "stream_queue"];

pub(super) fn routes() -> Routes {
    let flags = Routes::new().route("/feature-flags", get(feature_flags));
    LISTS
        .into_iter()
        .fold(flags, |routes, path| routes.route(path, get(list)))
}

async fn list(_: Caller, listing: Listing) -> Result {
    listing.answer(Vec::<Value>::new()).await
}

async fn feature_flags(_: Caller, listing: Listing) -> Result {
    let describe = |name| json!({ "name": name, "desc": "", "doc_url": "", "state": "enabled", "stability": "required", "provided_by": "mq" });
    listing.answer(Vec::from(FEATURE_FLAGS.map(describe))).await
}
