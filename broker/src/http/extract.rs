//! Reads a request's path, query and body, and answers what is wrong with them in JSON.

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Multipart, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{Uri, header};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::failure::{Failure, Result};

/// The longest name of a connection or a channel, and the longest key of a binding as a path spells it.
const MAX_OTHER_BYTES: usize = 1024;

/// The names in a path, in order. A parameter called `exchange` takes `amq.default` for the empty name.
///
/// Browsers cannot send the segments `.` and `..`, so with the header `X-Mq-Escaped` each name has a `~`
/// in front.
pub(super) struct Names(pub Vec<String>);

impl<S: Sync + Send> FromRequestParts<S> for Names {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        let parameters = RawPathParams::from_request_parts(request, state)
            .await
            .map_err(Failure::bad_request)?;
        let prefix = if request.headers.contains_key("x-mq-escaped") {
            "~"
        } else {
            ""
        };
        let names = parameters.iter().map(|(kind, name)| {
            let name = name.strip_prefix(prefix).unwrap_or(name);
            match kind {
                "exchange" if name == "amq.default" => Ok(String::new()),
                "other" if name.len() <= MAX_OTHER_BYTES => Ok(name.to_owned()),
                _ if name.len() <= 255 => Ok(name.to_owned()),
                _ => Err(Failure::bad_request("a name in the path is too long")),
            }
        });
        names.collect::<Result<_>>().map(Self)
    }
}

pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        extract::Query::try_from_uri(&request.uri)
            .map(|query| Self(query.0))
            .map_err(Failure::bad_request)
    }
}

/// Reads a switch in a query, as shells and Python write it. An empty one is off.
pub(super) fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match String::deserialize(deserializer)?.to_lowercase().as_str() {
        "" => Ok(false),
        text => text.parse().map_err(D::Error::custom),
    }
}

/// The body, or the field `file` if the body is a form.
async fn content<S: Sync + Send>(request: Request, state: &S) -> Result<Bytes> {
    let kind = request.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/form-data")) {
        return Bytes::from_request(request, state)
            .await
            .map_err(|error| Failure::new(error.status(), error));
    }
    let mut form = Multipart::from_request(request, state)
        .await
        .map_err(Failure::bad_request)?;
    let failure =
        |error: extract::multipart::MultipartError| Failure::new(error.status(), error.body_text());
    while let Some(field) = form.next_field().await.map_err(failure)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(failure);
        }
    }
    Err(Failure::bad_request("the form has no field 'file'"))
}

/// A JSON object. An empty body is an empty one.
pub(super) struct Body(pub Map<String, Value>);

impl<S: Sync + Send> FromRequest<S> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = content(request, state).await?;
        crate::hub::blocking(move || match encoding_rs::UTF_8.decode(&bytes) {
            (_, _, true) => Err(Failure::bad_request("the body is not UTF-8")),
            (text, ..) if text.trim().is_empty() => Ok(Self(Map::new())),
            (text, ..) => serde_json::from_str(&text).map(Self).map_err(|error| {
                Failure::bad_request(format_args!("the body is no JSON object: {error}"))
            }),
        })
        .await
    }
}

impl Body {
    /// For declaring a queue or an exchange. As in RabbitMQ, and unlike in a file of definitions, it is
    /// transient unless it says otherwise. `rabbitmqadmin` sends the switches as strings.
    pub(super) fn declaration(mut self) -> Self {
        for name in ["durable", "auto_delete", "internal"] {
            let value = self.0.entry(name).or_insert(Value::Null);
            if value.is_null() {
                *value = false.into();
            } else if let Some(Ok(truth)) = value.as_str().map(str::parse::<bool>) {
                *value = truth.into();
            }
        }
        self
    }

    /// Reads it as a `T`, with the path's `names` as the values of `fields`.
    pub(super) fn parse<T: DeserializeOwned>(
        mut self,
        fields: &[&str],
        names: &[String],
    ) -> Result<T> {
        self.0.retain(|_, value| !value.is_null());
        self.0.extend(
            fields
                .iter()
                .zip(names)
                .map(|(field, name)| ((*field).to_owned(), name.as_str().into())),
        );
        serde_path_to_error::deserialize(Value::Object(self.0)).map_err(Failure::bad_request)
    }
}

/// RabbitMQ takes `/api/queues/` for `/api/queues`, and scripts rely on it.
pub(super) fn drop_trailing_slash(uri: &mut Uri) {
    if let Some(path) = uri
        .path()
        .strip_suffix('/')
        .filter(|path| path.starts_with("/api/"))
        && let Ok(shorter) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *uri = shorter;
    }
}
