//! Authenticates a request, and keeps other web sites from using a browser's login.

use std::future::ready;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt, Host};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::{ApiError, Result};
use super::{AppState, NodeState, report};
use crate::core::{BrokerError, Core, Peer, Role, Scope};
use crate::definitions::UserDefinition;
use crate::driver::Node;
use crate::login::is_local;

/// The catalog has one lock, and logins that wait for it must not fill the blocking pool.
static CATALOG_READS: Semaphore = Semaphore::const_new(1);

/// A user who has logged in, and may use the API.
#[derive(Clone)]
pub(super) struct Caller {
    pub app: Arc<AppState>,
    pub user: UserDefinition,
    pub peer: Peer,
}

/// The same for the requests that need no core.
pub(super) struct NodeCaller {
    pub state: Arc<NodeState>,
    pub user: UserDefinition,
    pub peer: Peer,
}

impl FromRequestParts<Arc<AppState>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<AppState>) -> Result<Self> {
        let find_user = |name: String| ready(Ok(app.driver.view(|core| core.user(&name).cloned())));
        let (user, peer) = authenticate(request, app.driver.node(), find_user).await?;
        let app = app.clone();
        Ok(Self { app, user, peer })
    }
}

impl FromRequestParts<Arc<NodeState>> for NodeCaller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, state: &Arc<NodeState>) -> Result<Self> {
        let find_user = |name: String| async move {
            if let Some(service) = state.upstream.local() {
                return Ok(service.driver().view(|core| core.user(&name).cloned()));
            }
            let node = state.node.clone();
            let read = move || node.stored_user(&name).map_err(ApiError::unavailable);
            Ok(report::limited(&CATALOG_READS, read).await?.0)
        };
        let (user, peer) = authenticate(request, &state.node, find_user).await?;
        let state = state.clone();
        Ok(Self { state, user, peer })
    }
}

impl NodeCaller {
    pub(super) fn require(&self, role: Role) -> Result<()> {
        require(&self.user, role)
    }

    /// The same caller for this node's core, if it has one.
    pub(super) fn with_core(&self) -> Option<Caller> {
        Some(Caller {
            app: self.state.upstream.local()?.api().app.clone(),
            user: self.user.clone(),
            peer: self.peer.clone(),
        })
    }
}

fn require(user: &UserDefinition, role: Role) -> Result<()> {
    role.is_held_by(user)
        .then_some(())
        .ok_or_else(|| role.lacked_by(&user.name).into())
}

async fn authenticate<F: Future<Output = Result<Option<UserDefinition>>>>(
    request: &Parts,
    node: &Node,
    find_user: impl FnOnce(String) -> F,
) -> Result<(UserDefinition, Peer)> {
    if !request.method.is_safe() && is_from_another_site(request) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "a page of another site may change nothing",
        ));
    }
    let peer = request
        .extensions
        .get::<Peer>()
        .cloned()
        .ok_or_else(|| ApiError::bad_request("the connection is unknown"))?;
    let late =
        |_| ApiError::unavailable("too many logins are waiting or have failed (handshake-time)");
    let user = timeout(
        node.limits().handshake_time,
        log_in(request, node, peer.remote.ip(), find_user),
    );
    let user = user.await.map_err(late)?.map_err(|mut failure| {
        failure.challenge = failure.status == StatusCode::UNAUTHORIZED
            && !request.headers.contains_key("x-requested-with");
        failure
    })?;
    let phrase = Some("Not management user");
    require(&user, Role::Management).map_err(|failure| ApiError { phrase, ..failure })?;
    Ok((user, peer))
}

async fn log_in<F: Future<Output = Result<Option<UserDefinition>>>>(
    request: &Parts,
    node: &Node,
    address: IpAddr,
    find_user: impl FnOnce(String) -> F,
) -> Result<UserDefinition> {
    if let Some(bearer) = request.headers.typed_get::<Authorization<Bearer>>() {
        return Ok(node
            .logins()
            .verify_token(bearer.token().as_bytes(), address)
            .await?);
    }
    let login = request
        .headers
        .typed_get::<Authorization<Basic>>()
        .ok_or_else(|| BrokerError::access("a login is needed"))?;
    let name = login.username().as_bytes();
    let password = login.password().as_bytes();

    // Any client seems to come from loopback if it comes through a proxy on this machine, or
    // through a foreign name that resolves to this machine.
    if !node.logins().is_token(password)
        && let Err(error) = node.logins().check_guest(name, names_this_machine(request))
    {
        return Err(node
            .logins()
            .refuse_login(name, address, error)
            .await
            .into());
    }
    let user = find_user(login.username().to_owned()).await?;
    Ok(node
        .logins()
        .log_in(name, password, address, |_| user)
        .await?)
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
        let check = |core: &Core| core.require_role(self.user.principal(), role);
        Ok(self.app.driver.view(check)?)
    }

    /// The name of the node that serves all clients.
    pub(super) fn node(&self) -> Arc<str> {
        self.app.driver.node().name().clone()
    }

    pub(super) fn rights(&self, vhost: &str, name: &str) -> serde_json::Value {
        serde_json::json!(self.app.driver.view(|core| core.rights(
            self.user.principal(),
            vhost,
            name
        )))
    }

    /// Takes a view of the core. `names` are a virtual host, and a queue or an exchange in it, or fewer.
    pub(super) fn view<T>(
        &self,
        names: &[String],
        look: impl FnOnce(&Core, Scope<'_>) -> Result<T, BrokerError>,
    ) -> Result<T> {
        Ok(self.app.driver.view(|core| look(core, self.scope(names)))?)
    }

    /// Like [`view`](Self::view), for a question that needs the core's working space.
    pub(super) fn inspect<T>(
        &self,
        names: &[String],
        look: impl FnOnce(&mut Core, Scope<'_>) -> Result<T, BrokerError>,
    ) -> Result<T> {
        Ok(self.app.driver.step(|core| look(core, self.scope(names)))?)
    }

    fn scope<'a>(&'a self, names: &'a [String]) -> Scope<'a> {
        let name = |index: usize| names.get(index).map(String::as_str);
        Scope {
            user: self.user.principal(),
            vhost: name(0),
            name: name(1),
        }
    }
}
