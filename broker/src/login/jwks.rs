//! Fetches and caches the public keys of the tokens' issuer.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::blocking::blocking;
use crate::tls::client_config;

/// A key that the issuer has withdrawn is trusted for this long.
const FRESH_TIME: Duration = Duration::from_secs(300);
/// Anyone can send a token with an unknown key, so fetches are this far apart.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIME: Duration = Duration::from_secs(3);
const MAX_BYTES: u64 = 1 << 20;

pub(super) enum Refusal {
    Invalid(&'static str),
    /// The token may be valid, but the keys cannot be had.
    NoKeys,
}

pub(super) struct Keys(Arc<Shared>);

struct Shared {
    url: Url,
    ca_file: Option<PathBuf>,
    /// The keys of the last fetch that has succeeded, and when that began.
    known: Mutex<(Vec<Key>, Option<Instant>)>,
    /// When the last fetch began. It is held during a fetch.
    last_fetch: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl Key {
    /// `None` for any key but a public one for signatures.
    fn parse(json: &Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk
            .common
            .public_key_use
            .is_none_or(|purpose| purpose == PublicKeyUse::Signature);
        let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
        (signs && key.family() != AlgorithmFamily::Hmac).then_some(Self {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    }
}

impl Keys {
    pub(super) fn new(url: Url, ca_file: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared {
            url,
            ca_file,
            known: Mutex::default(),
            last_fetch: Arc::default(),
        }))
    }

    /// While the issuer cannot be reached, the keys that are known stay in use.
    pub(super) async fn find(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> Result<DecodingKey, Refusal> {
        let look_up = || {
            let (keys, fetched) = &*self.0.known.lock();
            let suits = |key: &&Key| {
                (id.is_none() || id == key.id.as_deref())
                    && key.algorithm.is_none_or(|own| own == algorithm)
                    && key.key.family().algorithms().contains(&algorithm)
            };
            (keys.iter().find(suits).map(|key| key.key.clone()), *fetched)
        };
        let asked = Instant::now();
        match look_up() {
            (Some(key), Some(fetched)) if asked < fetched + FRESH_TIME => return Ok(key),
            // Only one login waits for an issuer that may be down.
            (Some(key), _) if self.0.last_fetch.try_lock().is_err() => return Ok(key),
            _ => self.fetch_after(asked).await,
        }
        match look_up() {
            (Some(key), _) => Ok(key),
            (None, fetched) if fetched >= Some(asked) => {
                Err(Refusal::Invalid("the issuer has no such key"))
            }
            (None, _) => Err(Refusal::NoKeys),
        }
    }

    /// Waits for a fetch that begins at `asked` or later.
    async fn fetch_after(&self, asked: Instant) {
        let mut last_fetch = self.0.last_fetch.clone().lock_owned().await;
        match *last_fetch {
            Some(last) if last >= asked => return,
            Some(last) => sleep_until(last + FETCH_PAUSE).await,
            None => {}
        }
        let (shared, now) = (self.0.clone(), Instant::now());
        // The lock goes with the fetch, which outlasts a client that hangs up.
        blocking(move || {
            *last_fetch = Some(now);
            match fetch(&shared.url, shared.ca_file.as_deref()) {
                Ok(keys) => *shared.known.lock() = (keys, Some(now)),
                Err(error) => tracing::warn!(parent: None, reason = error.to_string(), "cannot fetch the keys from oauth-jwks-url"),
            }
        })
        .await;
    }
}

fn fetch(url: &Url, ca_file: Option<&Path>) -> Result<Vec<Key>, Box<dyn Error>> {
    let mut config = ureq::Agent::config_builder()
        .max_redirects(0)
        .timeout_global(Some(FETCH_TIME));
    config = match url.scheme() {
        "https" => config.tls_config(client_config(ca_file)?),
        _ => config.proxy(None),
    };
    let mut response = config.build().new_agent().get(url.as_str()).call()?;
    let body = response
        .body_mut()
        .with_config()
        .limit(MAX_BYTES)
        .read_to_vec()?;
    let set: Value = serde_json::from_slice(&body)?;
    let keys = set["keys"]
        .as_array()
        .ok_or("the answer has no list of keys")?;
    Ok(keys.iter().filter_map(Key::parse).collect())
}
