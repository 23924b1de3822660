//! Where to connect, and the connection's settings.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use mq_proto::native::{self, Login};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Connection, Error, Result};

/// The longest wait that the protocol can state: about 49 days.
const LONGEST: Duration = Duration::from_millis(u32::MAX as u64);

const MAX_HOSTS: usize = 32;

/// The settings of a connection, starting from a URL.
///
/// ```no_run
/// # async fn connect() -> mq_client::Result<()> {
/// let connection = mq_client::Options::new("mq://app:secret@broker/billing")?
///     .name("invoicer")
///     .timeout(std::time::Duration::from_secs(5))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    /// There is at least one.
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) certificate: Option<(PathBuf, PathBuf)>,
    /// The URL has named a user or a password.
    has_login: bool,
    pub(crate) vhost: String,
    pub(crate) login: Login,
    pub(crate) timeout: Duration,
    pub(crate) reconnect: bool,
    pub(crate) resend_unconfirmed: bool,
    pub(crate) buffer_bytes: usize,
}

/// One broker, or one node of a cluster.
#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: String,
    /// With TLS, the name that the certificate must have.
    pub(crate) tls_host: Option<String>,
}

/// One URL for each host of a URL that may list several. It is public for mq's own tools, and is no
/// part of the stable interface.
#[doc(hidden)]
pub fn split_hosts(url: &str) -> Vec<String> {
    let start = url.find("://").map_or(0, |at| at + 3);
    let end = url[start..]
        .find(['/', '?', '#'])
        .map_or(url.len(), |at| start + at);
    let start = url[start..end]
        .rfind('@')
        .map_or(start, |at| start + at + 1);
    let hosts = url[start..end].split(',');
    hosts
        .map(|host| [&url[..start], host.trim(), &url[end..]].concat())
        .collect()
}

impl Options {
    /// Parses `mq://user:password@host:port/vhost`, whose parts are percent-encoded.
    ///
    /// Only the host is needed. The others default to `guest`, `guest`, 5680 and `/`.
    ///
    /// `mqs://` is TLS, on port 5681 by default. It may end with `?ca_file=PATH`, which stands for
    /// [`ca_file`](Self::ca_file).
    ///
    /// For a cluster, list up to 32 nodes, as in `mq://user:password@a,b:5690,c/vhost`. Each connect
    /// and reconnect then picks the leader, or any node if the leader is not among those that answer.
    pub fn new(url: &str) -> Result<Self> {
        let urls = split_hosts(url);
        Error::check_limit("hosts in a URL", urls.len(), MAX_HOSTS)?;
        let mut options = Self::for_one_host(&urls[0])?;
        for url in &urls[1..] {
            options.endpoints.extend(Self::for_one_host(url)?.endpoints);
        }
        Ok(options)
    }

    fn for_one_host(url: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(bad_url)?;
        let (tls, default_port) = match url.scheme() {
            "mq" => (false, native::DEFAULT_PORT),
            "mqs" => (true, native::DEFAULT_TLS_PORT),
            _ => return Err(bad_url("it does not start with mq:// or mqs://")),
        };
        if url.fragment().is_some() {
            return Err(bad_url("a # must be percent-encoded"));
        }
        let host = url.host_str().ok_or_else(|| bad_url("it has no host"))?;
        let path = url.path();
        Ok(Self {
            endpoints: vec![Endpoint {
                address: format!("{host}:{}", url.port().unwrap_or(default_port)),
                tls_host: tls.then(|| host.trim_matches(['[', ']']).into()),
            }],
            ca_file: url.query().map(ca_file_in).transpose()?,
            certificate: None,
            has_login: !url.username().is_empty() || url.password().is_some(),
            vhost: decode_or(path.strip_prefix('/').unwrap_or(path), "/")?,
            login: Login {
                protocol_version: native::PROTOCOL_VERSION,
                user: decode_or(url.username(), "guest")?,
                password: decode_or(url.password().unwrap_or_default(), "guest")?,
                client_name: concat!("mq-client ", env!("CARGO_PKG_VERSION")).into(),
                heartbeat_ms: 10_000,
                ..Login::default()
            },
            timeout: Duration::from_secs(30),
            reconnect: true,
            resend_unconfirmed: false,
            buffer_bytes: 32 << 20,
        })
    }

    /// The URL's user and password, decoded, which the broker's HTTP API takes too.
    pub fn credentials(&self) -> (&str, &str) {
        (&self.login.user, &self.login.password)
    }

    /// Each host and port, with commas between them.
    pub(crate) fn addresses(&self) -> String {
        let addresses: Vec<_> = self.endpoints.iter().map(|one| &one.address[..]).collect();
        addresses.join(",")
    }

    /// The URL's virtual host, decoded.
    pub fn vhost(&self) -> &str {
        &self.vhost
    }

    /// The file that the URL or [`ca_file`](Self::ca_file) has named.
    pub fn ca_path(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// The name that operators see for this connection.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.login.client_name = name.into();
        self
    }

    /// Trusts only the certificate authorities in this PEM file, in place of the system's. The URL
    /// must start with `mqs://`.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Presents a certificate, whose PEM files are read at each connect. Unless the URL has a login, the
    /// user is the one whom the certificate names. The URL must start with `mqs://`.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.certificate = Some((certificate.into(), key.into()));
        if !self.has_login {
            (self.login.user, self.login.password) = Default::default();
        }
        self
    }

    /// How long a call, or a [`Confirm`](crate::Confirm), may take. 30 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST);
        self
    }

    /// The heartbeat interval to ask for: 10 seconds by default, and zero for none. A broker that
    /// is silent for two intervals counts as lost.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.login.heartbeat_ms = millis(interval);
        self
    }

    /// Whether the client reconnects after losing the connection, which is the default, or closes
    /// it permanently.
    pub fn reconnect(mut self, reconnect: bool) -> Self {
        self.reconnect = reconnect;
        self
    }

    /// Whether publishes that were unconfirmed when the connection was lost are sent again after
    /// the reconnect: in their order, with the same ids, and ahead of new ones. Off by default.
    ///
    /// The broker may have stored these messages already, so give their queues a
    /// [`deduplication_window`](crate::Queue::deduplication_window) well above the time-out. Each
    /// message is then stored once.
    ///
    /// A [`Confirm`](crate::Confirm) keeps its first deadline, and a message that is past it is not
    /// sent again. Nor is one whose channel is closed, dropped or uses transactions. All these end
    /// as [`Error::Unknown`]. The copies take up to [`buffer_bytes`](Self::buffer_bytes) of memory.
    pub fn resend_unconfirmed(mut self, resend: bool) -> Self {
        self.resend_unconfirmed = resend;
        self
    }

    /// Limits the bytes of unconfirmed publishes and, separately, of unread deliveries that no
    /// prefetch bounds. At the limit, publishes wait or the client stops reading. The default is 32
    /// MiB, and one message always fits.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// Connects and logs in. This first attempt is not repeated, so a wrong address fails at once.
    pub async fn connect(self) -> Result<Connection> {
        // A caller who names a CA file expects TLS, so the password must not be sent in clear text.
        if self.ca_file.is_some() && self.endpoints[0].tls_host.is_none() {
            return Err(bad_url("a CA file needs mqs://"));
        }
        if self.certificate.is_some() && self.endpoints[0].tls_host.is_none() {
            return Err(bad_url("a client certificate needs mqs://"));
        }
        native::check_name("user name", &self.login.user)?;
        native::check_name("client name", &self.login.client_name)?;
        Connection::start(self).await
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::new(url)
    }
}

pub(crate) fn millis(duration: Duration) -> u32 {
    duration.min(LONGEST).as_millis() as u32
}

fn bad_url(reason: impl fmt::Display) -> Error {
    Error::Url(reason.to_string())
}

fn ca_file_in(query: &str) -> Result<PathBuf> {
    match query.strip_prefix("ca_file=") {
        Some(path) if !path.is_empty() && !path.contains('&') => Ok(decode_or(path, "")?.into()),
        _ => Err(bad_url(
            "only ca_file=PATH may follow a ?, and any other ? must be percent-encoded",
        )),
    }
}

fn decode_or(part: &str, default: &str) -> Result<String> {
    let part = if part.is_empty() { default } else { part };
    let decoded = percent_decode_str(part).decode_utf8().map_err(bad_url)?;
    Ok(decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_decoded_and_missing_parts_get_defaults() {
        for (url, parts) in [
            ("mq://h", ["guest", "guest", "h:5680", "/"]),
            ("mq://u:p@h:1/", ["u", "p", "h:1", "/"]),
            (
                "mq://a%40b:p%2F@[::1]/%2Fv",
                ["a@b", "p/", "[::1]:5680", "/v"],
            ),
            (
                "mq://u:p,q@a, b:1,[::1]/v,w",
                ["u", "p,q", "a:5680,b:1,[::1]:5680", "v,w"],
            ),
        ] {
            let options = Options::new(url).unwrap();
            let (user, password) = options.credentials();
            assert_eq!(
                [user, password, &options.addresses(), options.vhost()],
                parts
            );
        }
        assert!(Options::new("mq://a,,b").is_err());
    }

    #[test]
    fn a_tls_url_has_its_own_port_and_may_name_an_authority() {
        let options = Options::new("mqs://[::1]/v?ca_file=/a%20b+c.pem").unwrap();
        assert_eq!(options.addresses(), "[::1]:5681");
        assert_eq!(options.endpoints[0].tls_host.as_deref(), Some("::1"));
        assert_eq!(options.ca_file, Some("/a b+c.pem".into()));
        for query in ["verify=false", "ca_file=", "ca_file=a&b=c"] {
            assert!(Options::new(&format!("mqs://h?{query}")).is_err());
        }
    }

    #[test]
    fn the_password_shows_in_no_error_or_debug_output() {
        for url in [
            "amqp://u:hunter2@h",
            "mq://u:hunter2@h:x",
            "mq://u:hunter2@h?a",
            "mq:hunter2",
        ] {
            let error = Options::new(url).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
        assert!(!format!("{:?}", Options::new("mq://u:hunter2@h")).contains("hunter2"));
    }
}
