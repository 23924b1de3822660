//! Verifies OAuth 2 access tokens, which are JWTs, and reads RabbitMQ's scopes from them.

use std::path::PathBuf;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use mq_proto::amqp::SHORT_STR_MAX;
use serde_json::Value;
use url::{Host, Url};

use super::jwks::{Keys, Refusal};
use crate::definitions::{Grant, UserDefinition};

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A token may be used this long before its `nbf`, since the issuer's clock may be ahead.
const EARLY_SECONDS: u64 = 60;

/// Whose tokens are accepted, and how they are read.
#[derive(Clone, Debug)]
pub struct OAuth {
    /// Where the issuer publishes its keys; see [`OAuth::parse_url`].
    pub jwks_url: Url,
    /// The authorities for that address, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// What a token's `aud` must hold.
    pub audience: String,
    /// What its `iss` must be.
    pub issuer: Option<String>,
    /// What the scopes for this broker start with.
    pub scope_prefix: String,
    /// A claim that holds further scopes. Dots lead into objects.
    pub scope_claim: Option<String>,
    /// The claim that names the user, before `sub` and `client_id`.
    pub user_claim: Option<String>,
}

impl OAuth {
    /// Whoever can change the keys on their way can forge tokens, so they need TLS or loopback.
    pub fn parse_url(text: &str) -> Result<Url, String> {
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        if url.scheme() == "https" || url.scheme() == "http" && is_loopback {
            return Ok(url);
        }
        Err("expected https://, or http:// on loopback".to_owned())
    }
}

pub(super) struct Tokens {
    settings: OAuth,
    keys: Keys,
}

/// The texts in a claim: a list, or one string with spaces.
fn words(claim: &Value) -> impl Iterator<Item = &str> {
    let texts = claim
        .as_array()
        .map_or(std::slice::from_ref(claim), Vec::as_slice);
    texts
        .iter()
        .filter_map(Value::as_str)
        .flat_map(str::split_whitespace)
}

/// Whether a password has the form of a JWT, whose header is a JSON object in base64.
pub(super) fn is_token(secret: &[u8]) -> bool {
    secret.starts_with(b"ey") && secret.iter().filter(|&&byte| byte == b'.').count() == 2
}

impl Tokens {
    pub(super) fn new(settings: OAuth) -> Self {
        // A program that embeds the broker may have chosen one already.
        _ = jsonwebtoken::crypto::rust_crypto::DEFAULT_PROVIDER.install_default();
        Self {
            keys: Keys::new(settings.jwks_url.clone(), settings.ca_file.clone()),
            settings,
        }
    }

    /// No error quotes the token.
    pub(super) async fn verify(&self, token: &[u8]) -> Result<UserDefinition, Refusal> {
        let wrong = Refusal::Invalid;
        if token.len() > MAX_TOKEN_BYTES {
            return Err(wrong("it is over 16 KiB"));
        }
        let header = decode_header(token).map_err(|_| wrong("it is malformed, or not signed"))?;
        let key = self.keys.find(header.kid.as_deref(), header.alg).await?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "aud"]);
        validation.set_audience(&[&self.settings.audience]);
        if let Some(issuer) = &self.settings.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".to_owned());
        }
        (
            validation.validate_nbf,
            validation.leeway,
            validation.reject_tokens_expiring_in_less_than,
        ) = (true, EARLY_SECONDS, EARLY_SECONDS + 1);
        let verified = decode::<Value>(token, &key, &validation).map_err(|error| {
            wrong(match error.kind() {
                ErrorKind::ExpiredSignature => "it has expired",
                ErrorKind::ImmatureSignature => "it is not valid yet",
                ErrorKind::InvalidAudience => "it is for another audience",
                ErrorKind::InvalidIssuer => "it is from another issuer",
                ErrorKind::InvalidSignature => "its signature is wrong",
                ErrorKind::MissingRequiredClaim(_) => "it lacks one of the claims exp, aud and iss",
                _ => "it is malformed",
            })
        })?;
        self.user(&verified.claims)
            .ok_or(wrong("it names no user in up to 255 bytes"))
    }

    fn user(&self, claims: &Value) -> Option<UserDefinition> {
        let settings = &self.settings;
        let claim = |name: &str| {
            claims
                .get(name)
                .unwrap_or_else(|| name.split('.').fold(claims, |outer, key| &outer[key]))
        };
        let mut names = settings
            .user_claim
            .as_deref()
            .into_iter()
            .chain(["sub", "client_id"]);
        let name = names.find_map(|name| claim(name).as_str());
        let name = name.filter(|name| (1..=SHORT_STR_MAX).contains(&name.len()))?;
        let scopes = ["scope"]
            .into_iter()
            .chain(settings.scope_claim.as_deref())
            .flat_map(|name| words(claim(name)));
        let scopes = scopes.filter_map(|scope| scope.strip_prefix(&settings.scope_prefix));
        let expires = (claims["exp"].as_f64()? * 1000.0) as u64;
        Some(Grant::of_token(scopes, expires).into_user(name))
    }
}
