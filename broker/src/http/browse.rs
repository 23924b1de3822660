//! Pages through the messages of a queue or of a delayed exchange, and changes nothing.

use std::iter::once;

use axum::Extension;
use axum::routing::get;
use serde::Deserialize;
use serde_json::json;

use super::message_json::{Encoding, stream_list, streamed};
use super::{ApiError, Caller, Names, Query, Reservation, Result, Routes};
use crate::core::{Answer, Browse, Command, EventKind, State, Target};

const DEFAULT_COUNT: u32 = 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/queues/{vhost}/{queue}/messages", get(of_queue))
        .route("/exchanges/{vhost}/{exchange}/messages", get(of_exchange))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BrowseQuery {
    state: Option<String>,
    cursor: String,
    count: Option<u32>,
    encoding: Encoding,
    truncate: Option<usize>,
}

async fn of_queue(
    caller: Caller,
    Names(names): Names,
    Query(query): Query<BrowseQuery>,
    Extension(reservation): Extension<Reservation>,
) -> Result {
    let source = Target::Queue(&names[1]);
    browse(&caller, &names[0], source, query, reservation).await
}

async fn of_exchange(
    caller: Caller,
    Names(names): Names,
    Query(query): Query<BrowseQuery>,
    Extension(reservation): Extension<Reservation>,
) -> Result {
    let source = Target::Exchange(&names[1]);
    browse(&caller, &names[0], source, query, reservation).await
}

async fn browse(
    caller: &Caller,
    vhost: &str,
    source: Target<'_>,
    query: BrowseQuery,
    reservation: Reservation,
) -> Result {
    let default_state = match source {
        Target::Queue(_) => State::Ready,
        Target::Exchange(_) => State::Delayed,
    };
    let state = query.state.as_deref().map(str::parse).transpose()?;
    let browse = Browse {
        source,
        state: state.unwrap_or(default_state),
        cursor: &query.cursor,
        count: query.count.unwrap_or(DEFAULT_COUNT),
    };
    let mut session = caller.open_session(vhost).await?;
    let requesting = session.request(Command::Browse(browse.into()));
    let EventKind::Answered(_, Answer::Page(page)) = reservation.read(&mut 0, requesting).await?
    else {
        return Err(ApiError::internal("the browse was not answered"));
    };
    let cursor = json!(page.cursor);
    let total = json!(page.total);
    let messages = page.messages.into_iter().map(|browsed| {
        let due = browsed.due.map(|due| due.0);
        let fields = [
            (
                "payload_crc32",
                crc32fast::hash(browsed.delivery.message().body).into(),
            ),
            ("attempts", browsed.attempts.into()),
            ("due_at", due.into()),
        ];
        (browsed.delivery, fields)
    });
    let list = stream_list(messages.collect(), query.encoding, query.truncate);
    let head = format!(r#"{{"cursor":{cursor},"total":{total},"messages":"#);
    let pieces = once(head).chain(list).chain(once("}".to_owned()));
    Ok(streamed(pieces, reservation))
}
