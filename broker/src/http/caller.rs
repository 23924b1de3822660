//! Authenticates a request, and keeps other web sites from using a browser's login.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt, Host};
use mq_proto::amqp::ReplyCode;
use tokio::time::timeout;

use super::AppState;
use super::error::{ApiError, Result};
use crate::core::{BrokerError, Core, Peer, Role, Scope};
use crate::definitions::UserDefinition;
use crate::login::{check_guest, is_local};

/// A user who has logged in, and may use the API.
#[derive(Clone)]
pub(super) struct Caller {
    pub app: Arc<AppState>,
    pub user: UserDefinition,
    pub peer: Peer,
}

impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<AppState>) -> Result<Self> {
        if !request.method.is_safe() && is_from_another_site(request) {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "a page of another site may change nothing",
            ));
        }
        let peer = *request
            .extensions
            .get::<Peer>()
            .ok_or_else(|| ApiError::bad_request("the connection is unknown"))?;
        let user = log_in(request, app, peer).await.map_err(|error| {
            let mut failure = ApiError::from(error);
            failure.challenge = failure.status == StatusCode::UNAUTHORIZED
                && !request.headers.contains_key("x-requested-with");
            failure
        })?;
        let caller = Self {
            app: app.clone(),
            user,
            peer,
        };
        caller.require(Role::Management).map(|()| caller)
    }
}

async fn log_in(
    request: &Parts,
    app: &AppState,
    peer: Peer,
) -> Result<UserDefinition, BrokerError> {
    let login = request
        .headers
        .typed_get::<Authorization<Basic>>()
        .ok_or_else(|| BrokerError::access("a login is needed"))?;
    let name = login.username().as_bytes();
    let password = login.password().as_bytes();
    let driver = &app.driver;
    let address = peer.remote.ip();
    let checking = async {
        // Any client seems to come from loopback if it comes through a proxy on this machine, or
        // through a foreign name that resolves to this machine.
        match check_guest(name, names_this_machine(request)) {
            Ok(()) => driver.log_in(name, password, address).await,
            Err(error) => Err(driver
                .node()
                .logins()
                .refuse_login(name, address, error)
                .await),
        }
    };
    let late = |_| {
        let reason = "too many logins are waiting or have failed (handshake-time)";
        BrokerError::new(ReplyCode::ResourceError, reason)
    };
    timeout(driver.node().limits().handshake_time, checking)
        .await
        .map_err(late)?
}

fn names_this_machine(request: &Parts) -> bool {
    let is_own = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_local)
    };
    let forwarded = request.headers.contains_key(header::FORWARDED)
        || request.headers.contains_key("x-forwarded-for");
    let host = request.headers.typed_get::<Host>();
    !forwarded && host.is_none_or(|host| is_own(host.hostname()))
}

/// Browsers say where a request comes from, and a page cannot hide it. Other clients say nothing.
fn is_from_another_site(request: &Parts) -> bool {
    let text = |name| Some(request.headers.get(name)?.to_str().unwrap_or("?"));
    match (text("sec-fetch-site"), text("origin")) {
        (Some(relation), _) => !matches!(relation, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != text("host").or(Some(""))
        }
        (None, None) => false,
    }
}

impl Caller {
    pub(super) fn require(&self, role: Role) -> Result<()> {
        let check = |core: &Core| core.require_role(&self.user.name, role);
        Ok(self.app.driver.view(check)?)
    }

    /// Takes a view of the core. `names` are a virtual host, and a queue or an exchange in it, or fewer.
    pub(super) fn view<T>(
        &self,
        names: &[String],
        look: impl FnOnce(&Core, Scope<'_>) -> Result<T, BrokerError>,
    ) -> Result<T> {
        let name = |index: usize| names.get(index).map(String::as_str);
        let scope = Scope {
            user: &self.user.name,
            vhost: name(0),
            name: name(1),
        };
        Ok(self.app.driver.view(|core| look(core, scope))?)
    }
}
