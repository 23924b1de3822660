//! Errors, as RabbitMQ's API words them: a status, and JSON with `error` and `reason`.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use mq_proto::amqp::ReplyCode;
use serde_json::json;

use crate::core::BrokerError;

/// Longer reasons are cut, since a reason may quote the request.
const MAX_REASON_BYTES: usize = 64 << 10;

pub(super) type Result<T = Response, E = ApiError> = std::result::Result<T, E>;

pub(super) struct ApiError {
    pub status: StatusCode,
    pub reason: String,
    /// The exact words that tools look for. They are sent as the reason, and the reason as `detail`.
    pub phrase: Option<&'static str>,
    /// Whether to send `WWW-Authenticate`, which makes a browser ask for a password.
    pub challenge: bool,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        let mut reason = reason.to_string();
        if reason.len() > MAX_REASON_BYTES {
            reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
            reason.push('…');
            reason.shrink_to_fit();
        }
        Self {
            status,
            reason,
            phrase: (status == StatusCode::NOT_FOUND).then_some("Not Found"),
            challenge: false,
        }
    }

    pub(super) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) fn too_large(reason: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    }

    pub(super) fn internal(reason: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }

    pub(super) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub(super) fn not_found(what: impl Display) -> Self {
        BrokerError::not_found(what).into()
    }
}

impl From<BrokerError> for ApiError {
    fn from(error: BrokerError) -> Self {
        let status = match error.code {
            ReplyCode::NotFound => StatusCode::NOT_FOUND,
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => StatusCode::UNAUTHORIZED,
            ReplyCode::ConnectionForced | ReplyCode::ResourceError => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error.reason)
    }
}

impl From<mq_storage::Error> for ApiError {
    fn from(error: mq_storage::Error) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let error = match self.status {
            StatusCode::NOT_FOUND => "Object Not Found".to_owned(),
            StatusCode::UNAUTHORIZED => "not_authorised".to_owned(),
            other => other
                .canonical_reason()
                .unwrap_or_default()
                .to_lowercase()
                .replace(' ', "_"),
        };
        let body = Json(match self.phrase {
            Some(phrase) => json!({ "error": error, "reason": phrase, "detail": self.reason }),
            None => json!({ "error": error, "reason": self.reason }),
        });
        let mut response = (self.status, body).into_response();
        if self.challenge {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"RabbitMQ Management\""),
            );
        }
        response
    }
}
