//! Pages through the messages of a queue or of a delayed exchange, and changes nothing.

use axum::Json;
use axum::response::IntoResponse;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Routes;
use super::caller::Caller;
use super::extract::{Names, Query};
use super::failure::{Failure, Result};
use super::listing::extended;
use super::message_json::{Encoding, describe};
use crate::core::{Answer, Browse, Browsed, Command, EventKind, State, Target};
use crate::hub::blocking;

const DEFAULT_COUNT: u32 = 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/queues/{vhost}/{queue}/messages", get(of_queue))
        .route("/exchanges/{vhost}/{exchange}/messages", get(of_exchange))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    state: Option<String>,
    cursor: String,
    count: Option<u32>,
    encoding: Encoding,
    truncate: Option<usize>,
}

async fn of_queue(caller: Caller, Names(names): Names, Query(wanted): Query<Wanted>) -> Result {
    let source = Target::Queue(&names[1]);
    browse(&caller, &names[0], source, State::Ready, wanted).await
}

async fn of_exchange(caller: Caller, Names(names): Names, Query(wanted): Query<Wanted>) -> Result {
    let source = Target::Exchange(&names[1]);
    browse(&caller, &names[0], source, State::Delayed, wanted).await
}

async fn browse(
    caller: &Caller,
    vhost: &str,
    source: Target<'_>,
    default_state: State,
    wanted: Wanted,
) -> Result {
    let state = wanted.state.as_deref().map(str::parse).transpose()?;
    let browse = Browse {
        source,
        state: state.unwrap_or(default_state),
        cursor: &wanted.cursor,
        count: wanted.count.unwrap_or(DEFAULT_COUNT),
    };
    let mut call = caller.call(vhost).await?;
    let EventKind::Answered(_, Answer::Page(page)) =
        call.ask(Command::Browse(browse.into())).await?
    else {
        return Err(Failure::internal("the browse was not answered"));
    };
    let answer = blocking(move || {
        let show = |browsed: &Browsed| {
            extended(
                describe(&browsed.delivery, wanted.encoding, wanted.truncate),
                [
                    ("attempts", browsed.attempts.into()),
                    ("due_at", browsed.due.map(|due| due.0).into()),
                ],
            )
        };
        let messages: Value = page.messages.iter().map(show).collect();
        Json(json!({ "messages": messages, "cursor": page.cursor, "total": page.total }))
            .into_response()
    });
    Ok(answer.await)
}
