//! An AMQP URI, with the query parameters of RabbitMQ's shovels. No error quotes it, and it prints no password.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use mq_client::tls::Tls;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use url::Url;

use super::{Login, Wire};
use crate::blocking::blocking;

const DEFAULT_HEARTBEAT_SECONDS: u16 = 10;
const USED: [&str; 6] = [
    "heartbeat",
    "auth_mechanism",
    "cacertfile",
    "certfile",
    "keyfile",
    "server_name_indication",
];
/// Certificates are always verified.
const IGNORED: [&str; 8] = [
    "verify",
    "fail_if_no_peer_cert",
    "depth",
    "versions",
    "password",
    "connection_timeout",
    "channel_max",
    "frame_max",
];

#[derive(Clone)]
pub(crate) struct Uri {
    /// Without the passwords.
    url: Url,
    user: String,
    password: String,
    vhost: String,
    heartbeat_seconds: u16,
}

impl FromStr for Uri {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A URI without a host may still name a user, who does not matter here.
        let hostless = text
            .rsplit_once('@')
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with('/'));
        let text = hostless.map_or(text.to_owned(), |(_, rest)| format!("amqp://{rest}"));
        let mut url =
            Url::parse(&text).map_err(|error| format!("the URI is malformed: {error}"))?;
        if !matches!(url.scheme(), "amqp" | "amqps") || !url.has_authority() {
            return Err("the URI does not start with amqp:// or amqps://".to_owned());
        }
        // Such a character in a password would make the rest of it pass for something else.
        if url[url::Position::BeforePath..].contains('@') || url.fragment().is_some() {
            return Err(
                "percent-encode any /, ?, # or @ in the URI's login and virtual host".to_owned(),
            );
        }
        let mut query: Vec<_> = url.query_pairs().into_owned().collect();
        if query
            .iter()
            .any(|(name, _)| !USED.contains(&&**name) && !IGNORED.contains(&&**name))
        {
            return Err(format!(
                "the URI has an unknown parameter; it takes {}",
                USED.join(", ")
            ));
        }
        let decode = |part: &str, default| {
            percent_decode_str(if part.is_empty() { default } else { part })
                .decode_utf8_lossy()
                .into_owned()
        };
        let heartbeat = query.iter().find(|(name, _)| name == "heartbeat");
        let heartbeat = heartbeat.map_or(Ok(DEFAULT_HEARTBEAT_SECONDS), |(_, seconds)| {
            seconds.parse()
        });
        let user = decode(url.username(), "guest");
        let password = decode(url.password().unwrap_or_default(), "guest");
        let vhost = decode(url.path().strip_prefix('/').unwrap_or_default(), "/");
        _ = url.set_password(url.password().map(|_| "****"));
        if query.extract_if(.., |(name, _)| name == "password").count() > 0 {
            url.query_pairs_mut().clear().extend_pairs(&query);
        }
        let heartbeat_seconds =
            heartbeat.map_err(|_| "the URI's heartbeat is no number of seconds")?;
        Ok(Self {
            url,
            user,
            password,
            vhost,
            heartbeat_seconds,
        })
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl Uri {
    /// A URI without a host stands for this broker.
    pub(crate) fn is_local(&self) -> bool {
        self.url.host().is_none()
    }

    fn parameter(&self, wanted: &str) -> Option<String> {
        let found = self.url.query_pairs().find(|(name, _)| name == wanted);
        found.map(|(_, value)| value.into_owned())
    }

    pub(crate) fn login<'a>(&'a self, name: &'a str) -> Login<'a> {
        let is_external = self.is_local()
            || self
                .parameter("auth_mechanism")
                .is_some_and(|mechanism| mechanism.eq_ignore_ascii_case("external"));
        Login {
            credentials: (!is_external).then_some((&self.user, &self.password)),
            vhost: &self.vhost,
            name,
            heartbeat_seconds: self.heartbeat_seconds,
        }
    }

    pub(crate) async fn dial(&self) -> io::Result<Wire> {
        let is_secure = self.url.scheme() == "amqps";
        let host = self
            .url
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let port = self
            .url
            .port()
            .unwrap_or(if is_secure { 5671 } else { 5672 });
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        if !is_secure {
            return Ok(Wire::new(socket));
        }
        let name = self
            .parameter("server_name_indication")
            .filter(|name| name != "disable")
            .unwrap_or(host.to_owned());
        let [ca, certificate, key] =
            ["cacertfile", "certfile", "keyfile"].map(|name| self.parameter(name));
        let tls = blocking(move || {
            let [ca, certificate, key] =
                [&ca, &certificate, &key].map(|path| path.as_deref().map(Path::new));
            Tls::with_certificate(&name, ca, certificate.zip(key.or(certificate)))
        });
        Ok(Wire::new(tls.await?.secure(socket).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_uri_nor_its_error_shows_a_password() {
        for (text, is_valid) in [
            ("amqp://u:secret@h/v", true),
            ("amqps://h?password=secret&heartbeat=5", true),
            ("amqp://u:secret@/v", true),
            ("amqp://u:1/secret@h", false),
            ("amqp://u:1?secret@h", false),
            ("amqp://u:1#secret@h", false),
            ("amqp://u:secret", false),
            ("amqp:u:secret", false),
        ] {
            let parsed = text.parse::<Uri>();
            assert_eq!(parsed.is_ok(), is_valid, "{text}");
            assert!(
                !parsed
                    .map_or_else(|error| error, |uri| uri.to_string())
                    .contains("secret"),
                "{text}"
            );
        }
    }
}
