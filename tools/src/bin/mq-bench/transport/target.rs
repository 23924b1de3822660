//! Reads the broker's URL. No error repeats it, as it may hold a password.

use std::path::Path;
use std::time::Duration;

use mq_client::Options;
use mq_client::tls::Tls;
use mq_proto::native;
use serde::Serialize;
use url::Url;

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    Amqp,
    Native,
}

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) protocol: Protocol,
    /// The host and port.
    pub(crate) address: String,
    pub(crate) timeout: Duration,
    /// The native client's settings, from which AMQP takes the login and virtual host.
    pub(super) options: Options,
    pub(super) tls: Option<Tls>,
}

impl Target {
    /// One for each host of the URL.
    pub(crate) fn all(url: &str, ca_file: Option<&Path>, timeout: Duration) -> Result<Vec<Self>> {
        let urls = mq_client::split_hosts(url);
        urls.iter()
            .map(|url| Self::new(url, ca_file, timeout))
            .collect()
    }

    fn new(url: &str, ca_file: Option<&Path>, timeout: Duration) -> Result<Self> {
        let mut url = Url::parse(url).map_err(bad_url)?;
        let (protocol, secure, default_port) = match url.scheme() {
            "amqp" => (Protocol::Amqp, false, 5672),
            "amqps" => (Protocol::Amqp, true, 5671),
            "mq" => (Protocol::Native, false, native::DEFAULT_PORT),
            "mqs" => (Protocol::Native, true, native::DEFAULT_TLS_PORT),
            _ => return Err(bad_url("its scheme is not amqp, amqps, mq or mqs")),
        };
        // These characters in a password would make part of it pass for the host and port.
        if url.path().contains('@') || url.query().is_some() || url.fragment().is_some() {
            return Err(bad_url(
                "it takes no query; percent-encode any /, ?, # or @",
            ));
        }
        if ca_file.is_some() && !secure {
            return Err(Error::Usage("--ca-file needs amqps:// or mqs://".into()));
        }
        let host = url.host_str().ok_or_else(|| bad_url("it has no host"))?;
        let address = format!("{host}:{}", url.port().unwrap_or(default_port));
        let tls = secure.then(|| Tls::new(host.trim_matches(['[', ']']), ca_file));
        let tls = tls.transpose().map_err(Error::system("set up TLS"))?;
        let renamed = url.set_scheme(if secure { "mqs" } else { "mq" });
        renamed.map_err(|()| bad_url("its scheme cannot be used"))?;
        let options =
            Options::new(url.as_str()).map_err(|error| Error::Usage(error.to_string()))?;
        // A reconnect would hide a broker's failure, and distort the measurements.
        let options = options.name("mq-bench").timeout(timeout).reconnect(false);
        Ok(Self {
            protocol,
            address,
            timeout,
            options: ca_file.into_iter().fold(options, Options::ca_file),
            tls,
        })
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.tls.is_some()
    }
}

fn bad_url(reason: impl std::fmt::Display) -> Error {
    Error::Usage(format!(
        "bad --url: {reason}; write it as amqp://user:password@host:port/vhost"
    ))
}
