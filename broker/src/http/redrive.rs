//! Moves messages out of a queue, batch after batch, for as long as the caller allows.

use std::time::Duration;

use axum::Json;
use axum::routing::post;
use mq_proto::amqp::Table;
use mq_proto::native::check_name;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{ApiError, Body, Caller, Names, Result, Routes};
use crate::core::{Answer, Command, EventKind, Redrive};
use crate::definitions::table;
use crate::driver::RequestSession;

/// The longest and the default time limit. Proxies commonly give up on an answer after 30 or 60
/// seconds.
const MAX_TIME_MS: u64 = 20_000;

/// The pause after a batch that examined nothing, because the store has to catch up.
const BUSY_PAUSE: Duration = Duration::from_millis(10);

pub(super) fn routes() -> Routes {
    Routes::new().route("/queues/{vhost}/{queue}/redrive", post(redrive))
}

/// A misspelt field is refused, since ignoring it would move messages that were meant to stay.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RedriveRequest {
    to: Option<String>,
    count: Option<u64>,
    #[serde(with = "table")]
    headers: Table,
    dry_run: bool,
    cursor: Option<String>,
    /// In milliseconds. No batch but the first starts after it.
    time_limit: Option<u64>,
}

/// The totals of one HTTP request.
#[derive(Default, Serialize)]
struct Totals {
    examined: u64,
    moved: u64,
    skipped: u64,
    #[serde(skip_serializing_if = "is_zero")]
    full: u64,
    left: u64,
    cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interrupted: Option<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

async fn redrive(caller: Caller, Names(names): Names, body: Body) -> Result<Json<Totals>> {
    let mut request: RedriveRequest = body.parse(&[], &[])?;
    check_name("to", request.to.as_deref().unwrap_or_default()).map_err(ApiError::bad_request)?;
    let time_ms = request.time_limit.unwrap_or(MAX_TIME_MS);
    if time_ms > MAX_TIME_MS {
        return Err(ApiError::bad_request(format_args!(
            "time_limit is at most {MAX_TIME_MS} ms"
        )));
    }
    let deadline = Instant::now() + Duration::from_millis(time_ms);
    let mut session = caller.open_session(&names[0]).await?;
    let mut totals = Totals {
        cursor: request.cursor.take(),
        ..Totals::default()
    };
    run_batch(&mut session, &names[1], &request, &mut totals).await?;
    while totals.cursor.is_some() && Instant::now() < deadline {
        let before = totals.examined;
        // An error status would hide what the earlier batches have moved.
        if let Err(failure) = run_batch(&mut session, &names[1], &request, &mut totals).await {
            totals.interrupted = Some(failure.reason);
            break;
        }
        if totals.examined == before {
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }
    Ok(Json(totals))
}

async fn run_batch(
    session: &mut RequestSession,
    queue: &str,
    request: &RedriveRequest,
    totals: &mut Totals,
) -> Result<()> {
    let redrive = Redrive {
        queue,
        to: request.to.as_deref(),
        limit: request
            .count
            .map(|count| count.saturating_sub(totals.moved)),
        filter: request.headers.clone(),
        dry_run: request.dry_run,
        cursor: totals.cursor.as_deref().unwrap_or_default(),
    };
    let EventKind::Answered(_, Answer::Redriven(batch)) =
        session.request(Command::Redrive(redrive.into())).await?
    else {
        return Err(ApiError::internal("the redrive was not answered"));
    };
    totals.examined += batch.examined;
    totals.moved += batch.moved;
    totals.skipped += batch.skipped;
    totals.full += batch.full;
    totals.left = batch.left;
    totals.cursor = batch.cursor;
    Ok(())
}
