//! Receives a request's body and decodes its text, within `receive-memory`.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::multipart::MultipartError;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use encoding_rs::{Encoding, UTF_8};
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::error::{ApiError, Result};
use super::json::MAX_VALUES;
use super::reservation::Reservation;
use crate::blocking::blocking;

/// The most that one parsed value takes, beside its text.
const VALUE_BYTES: usize = 512;

/// How many copies of a body's text can exist at once: as received, as parsed, and as passed on.
const COPIES: usize = 3;

/// How long a client may be silent in the middle of a body, while others may wait for its memory.
const SILENCE: Duration = Duration::from_secs(30);

/// A body that has arrived whole.
pub(super) struct Upload {
    head: Parts,
    bytes: Vec<u8>,
    /// The JSON in the body holds no more values than this.
    max_values: usize,
    reservation: Reservation,
}

impl Upload {
    pub(super) async fn receive(request: Request, max_bytes: usize) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        let reservation = head.extensions.remove::<Reservation>();
        let reservation = reservation.ok_or_else(|| ApiError::internal("no memory is reserved"))?;
        let stalled = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body has stalled");
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut max_values = 1;
        while let Some(chunk) = timeout(SILENCE, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(ApiError::bad_request)?;
            if bytes.len() + chunk.len() > max_bytes {
                return Err(ApiError::too_large(format_args!(
                    "the body is over {max_bytes} bytes"
                )));
            }
            // Each value but the first follows one of these bytes. Those inside strings count too,
            // since the body may be a form or UTF-16, whose strings cannot be recognised yet.
            let is_mark = |byte: &&u8| matches!(byte, b',' | b'[' | b'{');
            max_values += chunk.iter().filter(is_mark).count();
            bytes.extend_from_slice(&chunk);
            reservation.hold(bytes.len()).await;
        }
        Ok(Self {
            head,
            bytes,
            max_values,
            reservation,
        })
    }

    /// Waits for memory, and runs `parse` on the blocking pool. `parse` may hold one tree of
    /// [`MAX_VALUES`] values, and `more_values` beside it.
    pub(super) async fn parse<T: Send + 'static>(
        self,
        more_values: usize,
        parse: impl FnOnce(&str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let values = self.max_values.min(MAX_VALUES + more_values);
        let bytes = self.bytes.len() * COPIES + values * VALUE_BYTES;
        self.reservation.hold(bytes).await;
        blocking(move || {
            let _reservation = self.reservation;
            let bytes = Handle::current().block_on(content(self.head, self.bytes))?;
            parse(&decode(&bytes)?)
        })
        .await
    }
}

/// UTF-8, or what a byte-order mark names.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (encoding, skipped) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[skipped..]);
    text.ok_or_else(|| ApiError::bad_request("the text is not UTF-8"))
}

/// The body, or the field `file` if the body is a form.
async fn content(head: Parts, body: Vec<u8>) -> Result<Bytes> {
    let kind = head.headers.get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/form-data")) {
        return Ok(body.into());
    }
    let mut request = Request::from_parts(head, body.into());
    DefaultBodyLimit::disable().apply(&mut request);
    let mut form = Multipart::from_request(request, &())
        .await
        .map_err(ApiError::bad_request)?;
    let failure = |error: MultipartError| ApiError::new(error.status(), error.body_text());
    while let Some(field) = form.next_field().await.map_err(failure)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(failure);
        }
    }
    Err(ApiError::bad_request("the form has no field 'file'"))
}
