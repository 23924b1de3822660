//! A blocking client of the broker's HTTP API.

use std::fmt::Display;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use mq_proto::native::{DEFAULT_PORT, DEFAULT_TLS_PORT};
use mq_tools::terminal::escape;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode, Uri, header};

use url::Url;

use crate::cli::Target;
use crate::error::{Error, Result};

/// The most bytes of an error response that are read.
const MAX_REFUSAL_BYTES: u64 = 1 << 20;

/// How long a better node's answer is awaited, once a follower has answered, or a node that is out of service.
const LEADER_WAIT: Duration = Duration::from_millis(200);
const SERVICE_WAIT: Duration = Duration::from_secs(3);
const ELECTION_POLL: Duration = Duration::from_millis(50);

/// How well a node can answer, the best last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It does not accept the login.
    Refusing,
    OutOfService,
    Follower,
    Leader,
}

#[derive(Clone)]
pub(crate) struct Api {
    agent: Agent,
    /// The base URL, without a trailing slash.
    base: String,
    /// All that were named.
    bases: Vec<String>,
    user: String,
    authorization: String,
    /// That of the URL.
    vhost: String,
    /// That of `--vhost`.
    chosen_vhost: Option<String>,
}

impl Api {
    pub(crate) fn new(target: &Target) -> Result<Self> {
        let options = mq_client::Options::new(&target.url)?;
        let (user, password) = options.credentials();

        let bases: Result<Vec<_>> = match &target.api {
            Some(api) => api
                .split(',')
                .map(|base| check_base(base.trim()).map(str::to_owned))
                .collect(),
            None => mq_client::split_hosts(&target.url)
                .iter()
                .map(|url| usual_base(url))
                .collect(),
        };
        let ca_file = target.ca_file.as_deref().or(options.ca_path());
        let api = Self {
            vhost: options.vhost().to_owned(),
            chosen_vhost: target.vhost.clone(),
            ..Self::at(bases?, (user, password), target.timeout, ca_file)?
        };
        Ok(api.at_best_node())
    }

    /// There must be a base URL.
    pub(super) fn at(
        bases: Vec<String>,
        (user, password): (&str, &str),
        timeout: Duration,
        ca_file: Option<&Path>,
    ) -> Result<Self> {
        let base = bases[0].clone();
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            // The password goes to the address that was named, and to no other.
            .proxy(None)
            .max_redirects(0)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout));
        if ca_file.is_some() || bases.iter().any(|base| !base.starts_with("http:")) {
            config = config.tls_config(
                mq_broker::client_config(ca_file).map_err(|cause| unusable(&base, cause))?,
            );
        }
        Ok(Self {
            agent: config.build().into(),
            base,
            bases,
            user: user.to_owned(),
            authorization: format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            ),
            vhost: "/".to_owned(),
            chosen_vhost: None,
        })
    }

    pub(super) fn user(&self) -> &str {
        &self.user
    }

    /// Of several nodes, picks the leader, or else a follower, or else one that answers.
    pub(super) fn at_best_node(&self) -> Self {
        let (sender, answers) = mpsc::channel();
        for base in self.bases.iter().filter(|_| self.bases.len() > 1) {
            let sender = sender.clone();
            let node = Self {
                base: base.clone(),
                ..self.clone()
            };
            thread::spawn(move || {
                // During an election, it is not known yet which nodes will serve.
                while let Some(standing) = node.standing()
                    && sender.send((standing, node.clone())).is_ok()
                    && standing == Standing::OutOfService
                {
                    thread::sleep(ELECTION_POLL);
                }
            });
        }
        drop(sender);
        let Ok(mut best) = answers.recv() else {
            return self.clone();
        };
        let first_answer = Instant::now();
        loop {
            let wait = match best.0 {
                Standing::Refusing | Standing::OutOfService => {
                    SERVICE_WAIT.saturating_sub(first_answer.elapsed())
                }
                Standing::Follower => LEADER_WAIT,
                Standing::Leader => return best.1,
            };
            match answers.recv_timeout(wait) {
                Ok(next) if next.0 > best.0 => best = next,
                Ok(_) => {}
                Err(_) => return best.1,
            }
        }
    }

    /// `None` if the node does not answer.
    fn standing(&self) -> Option<Standing> {
        let check = |name| self.get::<Value>(&["health", "checks", name]);
        match check("is-leader") {
            Ok(_) => Some(Standing::Leader),
            Err(Error::Refused {
                status: StatusCode::SERVICE_UNAVAILABLE,
                ..
            }) => {
                Some(check("is-in-service").map_or(Standing::OutOfService, |_| Standing::Follower))
            }
            Err(Error::Refused { .. }) => Some(Standing::Refusing),
            Err(_) => None,
        }
    }

    /// For a command that needs one.
    pub(super) fn vhost(&self) -> &str {
        self.chosen_vhost().unwrap_or(&self.vhost)
    }

    /// For a command that can cover all.
    pub(super) fn chosen_vhost(&self) -> Option<&str> {
        self.chosen_vhost.as_deref()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.query(path, "")
    }

    /// `query` is empty, or starts with `?`.
    pub(super) fn query<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T> {
        self.parse(self.request(Method::GET, (path, query), Vec::new())?)
    }

    pub(super) fn post<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> Result<T> {
        self.submit(path, "", body)
    }

    pub(super) fn submit<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &str,
        body: &Value,
    ) -> Result<T> {
        self.parse(self.request(Method::POST, (path, query), body.to_string().into_bytes())?)
    }

    fn parse<T: DeserializeOwned>(&self, answer: impl Read) -> Result<T> {
        serde_json::from_reader(answer).map_err(|error| {
            if error.is_io() {
                self.unusable(error)
            } else {
                self.unusable(format_args!("its answer is not the API's JSON ({error})"))
            }
        })
    }

    pub(super) fn download(&self, path: &[&str]) -> Result<impl Read + use<>> {
        self.request(Method::GET, (path, ""), Vec::new())
    }

    pub(super) fn change(&self, method: Method, path: &[&str], body: impl Display) -> Result<()> {
        let body = body.to_string().into_bytes();
        self.request(method, (path, ""), body).map(drop)
    }

    fn request(
        &self,
        method: Method,
        (path, query): (&[&str], &str),
        body: Vec<u8>,
    ) -> Result<impl Read + use<>> {
        // An empty name would make the path refer to another resource.
        if path.contains(&"") {
            return Err(Error::Usage("a name is empty"));
        }
        let request = Request::builder()
            .method(method)
            .uri(self.url(path) + query)
            .header(header::AUTHORIZATION, &self.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(|error| self.unusable(error))?;
        let response = self.agent.run(request).map_err(|error| match error {
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => self
                .unusable(
                    "nothing listens there; start the broker, or name it with --api or MQ_API",
                ),
            ureq::Error::Io(cause) => self.unusable(cause),
            other => self.unusable(other),
        })?;
        let status = response.status();
        let body = BufReader::new(response.into_body().into_reader());
        if status.is_success() {
            Ok(body)
        } else {
            Err(self.refusal(status, body))
        }
    }

    fn url(&self, path: &[&str]) -> String {
        const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        path.iter().fold(format!("{}/api", self.base), |url, name| {
            format!("{url}/{}", utf8_percent_encode(name, ESCAPED))
        })
    }

    fn refusal(&self, status: StatusCode, body: impl Read) -> Error {
        let body: Value = serde_json::from_reader(body.take(MAX_REFUSAL_BYTES)).unwrap_or_default();
        match body["detail"].as_str().or(body["reason"].as_str()) {
            Some(reason) => Error::Refused {
                status,
                reason: escape(reason),
            },
            None => self.unusable(format_args!("it answered {status}")),
        }
    }

    fn unusable(&self, cause: impl Display) -> Error {
        unusable(&self.base, cause)
    }
}

/// An exchange's name in a path.
pub(super) fn exchange_name(name: &str) -> &str {
    if name.is_empty() { "amq.default" } else { name }
}

fn unusable(base: &str, cause: impl Display) -> Error {
    Error::Api {
        url: base.to_owned(),
        cause: escape(&cause.to_string()),
    }
}

/// The API address of the broker at `url`. A broker on an unusual port may share its host with
/// another broker on the usual ports.
fn usual_base(url: &str) -> Result<String> {
    let url = Url::parse(url).ok();
    let parts = url
        .as_ref()
        .map(|url| (url.scheme(), url.host_str(), url.port()));
    match parts {
        Some(("mq", Some(host), None | Some(DEFAULT_PORT))) => Ok(format!("http://{host}:15672")),
        Some(("mqs", Some(host), None | Some(DEFAULT_TLS_PORT))) => {
            Ok(format!("https://{host}:15671"))
        }
        _ => Err(Error::Usage(
            "--url has a port of its own, so name that broker's HTTP API with --api or MQ_API",
        )),
    }
}

/// The messages do not repeat the URL, which may hold a password.
fn check_base(url: &str) -> Result<&str> {
    if url.contains('@') {
        return Err(Error::Usage("give the login in --url, and not in --api"));
    }
    match url.parse::<Uri>().as_ref().map(Uri::scheme_str) {
        Ok(Some("http" | "https")) => Ok(url.trim_end_matches('/')),
        _ => Err(Error::Usage(
            "write --api as http://HOST:PORT or https://HOST:PORT",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn administration_goes_to_the_broker_that_the_url_names_or_nowhere() {
        let base = |url| usual_base(url).ok();
        assert_eq!(
            base("mq://ann:secret@one/shop").unwrap(),
            "http://one:15672"
        );
        assert_eq!(base("mqs://[::1]:5681").unwrap(), "https://[::1]:15671");
        assert_eq!(base("mq://127.0.0.1:5690"), None);
    }
}
