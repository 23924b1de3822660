//! Shows copies of the messages that pass an exchange, to a caller who keeps asking.

use std::iter::once;

use axum::Extension;
use axum::routing::get;
use serde::Deserialize;

use super::message_json::{Encoding, stream_list, streamed};
use super::{Caller, Names, Query, Reservation, Result, Routes};
use crate::core::{Delivery, TAPPED_BODY_BYTES};

pub(super) fn routes() -> Routes {
    Routes::new().route("/exchanges/{vhost}/{exchange}/tail", get(tail))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TailQuery {
    cursor: Option<u64>,
    encoding: Encoding,
    truncate: Option<usize>,
}

async fn tail(
    caller: Caller,
    Names(names): Names,
    Query(query): Query<TailQuery>,
    Extension(reservation): Extension<Reservation>,
) -> Result {
    let (cursor, tapped) = caller.inspect(&names, |core, scope| core.tail(scope, query.cursor))?;
    let head = format!(
        r#"{{"cursor":"{cursor}","missed":{},"messages":"#,
        tapped.missed
    );
    let messages = tapped.copies.into_iter().map(|copy| {
        let delivery = Delivery {
            tag: 0,
            redelivered: false,
            envelope: copy.envelope,
        };
        (
            delivery,
            [
                ("payload_bytes", copy.body_bytes.into()),
                ("passed_at", copy.at.0.into()),
            ],
        )
    });
    let truncate = query.truncate.unwrap_or(usize::MAX).min(TAPPED_BODY_BYTES);
    let list = stream_list(messages.collect(), query.encoding, Some(truncate));
    Ok(streamed(
        once(head).chain(list).chain(once("}".to_owned())),
        reservation,
    ))
}
