//! Makes requests of the core on a caller's behalf, over a connection that lasts for one HTTP request.

use axum::http::StatusCode;
use axum::response::IntoResponse;

use tokio::sync::Semaphore;

use super::caller::Caller;
use super::error::{ApiError, Result};
use super::listing::report::limited;
use crate::core::{Administration, Command};
use crate::driver::RequestSession;

/// Limits how many requests compile their patterns at once.
pub(super) static COMPILING: Semaphore = Semaphore::const_new(2);

impl Caller {
    fn connect(&self) -> RequestSession {
        RequestSession::new(&self.app.driver, &self.user, self.peer.clone())
    }

    /// Opens a channel.
    pub(super) async fn open_session(&self, vhost: &str) -> Result<RequestSession> {
        if !self.app.driver.view(|core| core.has_vhost(vhost)) {
            return Err(ApiError::not_found(format_args!("vhost '{vhost}'")));
        }
        let mut session = self.connect();
        session.open_channel(vhost).await?;
        Ok(session)
    }

    /// Carries out one command in a virtual host.
    pub(super) async fn run(&self, vhost: &str, command: Command<'_>) -> Result {
        self.open_session(vhost).await?.request(command).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    /// Like [`administer`](Self::administer), for a request that takes long to build: `make` runs
    /// on the blocking pool.
    pub(super) async fn administer_with(
        &self,
        make: impl FnOnce() -> Result<Administration<'static>> + Send + 'static,
    ) -> Result {
        let request = limited(&COMPILING, make).await?.0;
        self.administer(request).await
    }

    pub(super) async fn administer(&self, request: Administration<'_>) -> Result {
        self.connect()
            .request(Command::Administer(request.into()))
            .await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

/// The answer to a `PUT` that succeeded.
pub(super) fn put(existed: bool) -> axum::response::Response {
    if existed {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::CREATED
    }
    .into_response()
}
