//! The broker that is migrated from. No error repeats a URL, which holds a password.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::{Api, Migrate};
use crate::error::{Error, Result};
use crate::output::items;

/// A large broker takes long to list its definitions.
const ANSWER_TIME: std::time::Duration = std::time::Duration::from_secs(120);

pub(super) struct Source {
    api: Api,
    /// With the login, and without a virtual host.
    amqp: Url,
}

fn parse(url: &str, usage: &'static str) -> Result<Url> {
    let is_whole = |url: &Url| {
        url.has_host()
            && url.fragment().is_none()
            && !url[url::Position::BeforePath..].contains('@')
    };
    Url::parse(url)
        .ok()
        .filter(is_whole)
        .ok_or(Error::Usage(usage))
}

impl Source {
    pub(super) fn new(options: &Migrate) -> Result<Self> {
        const FROM: &str = "write --from as http://user:password@host:15672, and percent-encode any /, ?, # or @ in the login";
        const FROM_AMQP: &str = "write --from-amqp as amqp://user:password@host:5672";
        let from = parse(&options.from, FROM)?;
        let host = from.host_str().unwrap_or_default();
        let base = match from.scheme() {
            "amqp" => format!("http://{host}:15672"),
            "amqps" => format!("https://{host}:15671"),
            "http" | "https" => format!(
                "{}{}",
                from.origin().ascii_serialization(),
                from.path().trim_end_matches('/').trim_end_matches("/api")
            ),
            _ => return Err(Error::Usage(FROM)),
        };
        if from.scheme().starts_with("amqp") && !matches!(from.port(), None | Some(5671 | 5672)) {
            return Err(Error::Usage(
                "--from has a port of its own, so give that broker's management API instead",
            ));
        }
        let decode = |part: &str| {
            percent_decode_str(if part.is_empty() { "guest" } else { part })
                .decode_utf8_lossy()
                .into_owned()
        };
        let (user, password) = (
            decode(from.username()),
            decode(from.password().unwrap_or_default()),
        );
        let api = Api::at(
            vec![base],
            (&user, &password),
            ANSWER_TIME,
            options.from_ca_file.as_deref(),
        )?;

        let mut amqp = match (&options.from_amqp, from.scheme()) {
            (Some(uri), _) => parse(uri, FROM_AMQP)?,
            (None, "amqp" | "amqps") => from.clone(),
            (None, scheme) => {
                // A password that came over TLS goes on over TLS.
                let (scheme, names) = if scheme == "https" {
                    ("amqps", ["amqp/ssl", "amqps"])
                } else {
                    ("amqp", ["amqp"; 2])
                };
                let overview: Value = api.get(&["overview"])?;
                let listener = items(&overview["listeners"])
                    .find(|listener| names.iter().any(|name| listener["protocol"] == *name));
                let port = &listener.ok_or(Error::Usage("the old broker has no such listener for AMQP; give its address with --from-amqp"))?["port"];
                parse(&format!("{scheme}://{host}:{port}"), FROM_AMQP)?
            }
        };
        if amqp.username().is_empty() {
            _ = amqp.set_username(from.username());
            _ = amqp.set_password(from.password());
        }
        Ok(Self { api, amqp })
    }

    pub(super) fn api(&self) -> &Api {
        &self.api
    }

    pub(super) fn uri(&self, vhost: &str) -> String {
        let mut uri = self.amqp.clone();
        uri.set_path(&format!(
            "/{}",
            utf8_percent_encode(vhost, NON_ALPHANUMERIC)
        ));
        uri.into()
    }

    /// Their counts may be some seconds old.
    pub(super) fn queues(&self) -> Result<Vec<Value>> {
        let columns = "?columns=vhost,name,type,durable,exclusive,auto_delete,arguments,messages,consumers,effective_policy_definition";
        self.api.query(&["queues"], columns)
    }
}
