//! Checks passwords, tokens and certified names, for every front end, away from the core's lock. Passwords
//! are hashed away from the threads that move messages.

mod jwks;
mod log_limit;
mod priority_semaphore;
mod throttle;
mod token;
mod verifier;

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mq_proto::amqp::ReplyCode;
use tokio::time::{Instant, sleep, sleep_until};

use crate::core::{BrokerError, Peer};
use crate::definitions::{Password, UserDefinition};
use crate::{Config, Limits};
use jwks::Refusal;
use log_limit::LogLimit;
pub(crate) use throttle::MAX_HASHES;
use throttle::{PeerState, Throttle};
pub use token::OAuth;
use token::{Tokens, is_token};
use verifier::Verifier;

/// Everyone knows this user's first password.
pub(crate) const GUEST: &str = "guest";

/// The time from the start of a password check to its refusal. It is longer than a hash takes, so
/// it hides whether a hash was computed.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);

/// The delay before the check for a suspect account. A client that hangs up sooner learns nothing.
const SUSPECT_DELAY: Duration = Duration::from_secs(1);

const WRONG: &str = "wrong user name or password";

/// No user's name is longer.
const MAX_LOGGED_NAME_BYTES: usize = 255;

pub(crate) struct Logins {
    limits: Limits,
    key: [u8; 16],
    allows_remote_guest: bool,
    tokens: Option<Tokens>,
    /// Made on first use.
    verifier: OnceLock<Arc<Verifier>>,
    throttle: Throttle,
    log_limit: LogLimit,
}

/// Logs a login as failed when this is dropped, so that a client cannot hide a failure by hanging
/// up.
struct Attempt<'a> {
    logins: &'a Logins,
    name: &'a [u8],
    address: IpAddr,
    failure: Option<&'a str>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        const MESSAGE: &str = "a login failed";
        if let Some(reason) = self.failure
            && self.logins.log_limit.admit(self.address, MESSAGE)
        {
            let name = &self.name[..self.name.len().min(MAX_LOGGED_NAME_BYTES)];
            let user = String::from_utf8_lossy(name);
            tracing::warn!(address = %self.address, user = &*user, reason, "{MESSAGE}");
        }
    }
}

impl Logins {
    pub(crate) fn new(config: &Config, key: [u8; 16]) -> Self {
        Self {
            key,
            limits: config.limits,
            allows_remote_guest: config.allows_remote_guest,
            tokens: config.oauth.clone().map(Tokens::new),
            verifier: OnceLock::new(),
            throttle: Throttle::default(),
            log_limit: LogLimit::default(),
        }
    }

    /// Logs why a connection is refused or dropped, within the limit on its peer's lines.
    pub(crate) fn warn(&self, address: IpAddr, message: &'static str, reason: impl Display) {
        if self.log_limit.admit(address, message) {
            tracing::warn!(%address, reason = reason.to_string(), "{message}");
        }
    }

    /// Logs a refused connection. `AccessRefused` is skipped, since the failed login is logged
    /// already.
    pub(crate) fn log_refusal(&self, address: IpAddr, error: &BrokerError) {
        if error.code != ReplyCode::AccessRefused {
            self.warn(address, "refusing the connection", error);
        }
    }

    fn attempt<'a>(&'a self, name: &'a [u8], address: IpAddr, failure: &'a str) -> Attempt<'a> {
        Attempt {
            logins: self,
            name,
            address,
            failure: Some(failure),
        }
    }

    pub(crate) fn is_token(&self, secret: &[u8]) -> bool {
        self.tokens.is_some() && is_token(secret)
    }

    /// The user of a token. It can take long, as [`log_in`](Self::log_in) can.
    pub(crate) async fn verify_token(
        &self,
        token: &[u8],
        address: IpAddr,
    ) -> Result<UserDefinition, BrokerError> {
        let verified = match &self.tokens {
            // Boxed, or every connection's task would keep room for it.
            Some(tokens) => Box::pin(tokens.verify(token)).await,
            None => Err(Refusal::Invalid("this broker takes none (oauth-jwks-url)")),
        };
        let error = match verified {
            Ok(user) => return Ok(user),
            Err(Refusal::Invalid(reason)) => {
                BrokerError::access(format_args!("the token is refused: {reason}"))
            }
            // A client that is refused for its login does not try again.
            Err(Refusal::NoKeys) => BrokerError::new(
                ReplyCode::ConnectionForced,
                "the broker cannot fetch the keys to verify the token",
            ),
        };
        Err(self.refuse_login(b"", address, error).await)
    }

    pub(crate) async fn log_in_by_certificate(
        &self,
        peer: &Peer,
        find_user: impl FnOnce(&str) -> Option<UserDefinition>,
    ) -> Result<UserDefinition, BrokerError> {
        let (name, address) = (
            peer.certified.as_deref().unwrap_or_default(),
            peer.remote.ip(),
        );
        let error = match (
            self.check_guest(name.as_bytes(), is_local(address)),
            find_user(name),
        ) {
            (Ok(()), Some(user)) => return Ok(user),
            (Err(error), _) => error,
            _ if name.is_empty() => {
                BrokerError::access("there is no client certificate that names a user")
            }
            _ => BrokerError::access(format_args!(
                "the certificate names '{name}', who is no user"
            )),
        };
        Err(self.refuse_login(name.as_bytes(), address, error).await)
    }

    pub(crate) fn check_guest(&self, name: &[u8], is_local: bool) -> Result<(), BrokerError> {
        if name == GUEST.as_bytes() && !is_local && !self.allows_remote_guest {
            return Err(BrokerError::access(
                "user 'guest' can only connect via localhost (guest-from)",
            ));
        }
        Ok(())
    }

    /// Checks a user's password, or a token in its place, and logs a failure. It can take long, so the
    /// caller must set a deadline.
    pub(crate) async fn log_in(
        &self,
        name: &[u8],
        password: &[u8],
        address: IpAddr,
        find_user: impl FnOnce(&str) -> Option<UserDefinition>,
    ) -> Result<UserDefinition, BrokerError> {
        if self.is_token(password) {
            return self.verify_token(password, address).await;
        }
        if let Err(error) = self.check_guest(name, is_local(address)) {
            return Err(self.refuse_login(name, address, error).await);
        }
        let latest = self.latest_refusal();
        let user = str::from_utf8(name).ok().and_then(find_user);
        let stored = user.as_ref().map(|user| user.password.clone());
        // A password that everyone knows needs no protection from guessing.
        let is_public =
            [name, password] == [GUEST.as_bytes(); 2] && stored == Some(Password::public(password));
        let mut attempt = self.attempt(name, address, "it ended before its check");
        let peer = self.throttle.peer(address);
        let verdict = if is_public {
            Verdict::Right
        } else {
            self.check_password(&peer, name, stored, password).await
        };
        attempt.failure = matches!(verdict, Verdict::Wrong { .. }).then_some(WRONG);
        drop(attempt);
        if let Verdict::Wrong { queued, checked } = verdict {
            let delay = self.login_delay(REFUSAL_DELAY);
            peer.delay_refusal(queued + delay, latest).await;
            sleep_until(checked + delay).await;
            return Err(BrokerError::access(WRONG));
        }
        user.ok_or_else(|| BrokerError::access(WRONG))
    }

    /// Logs and delays the refusal of a login whose password does not matter.
    pub(crate) async fn refuse_login(
        &self,
        name: &[u8],
        address: IpAddr,
        error: BrokerError,
    ) -> BrokerError {
        drop(self.attempt(name, address, &error.reason));
        let earliest = Instant::now() + self.login_delay(REFUSAL_DELAY);
        let peer = self.throttle.peer(address);
        peer.delay_refusal(earliest, self.latest_refusal()).await;
        error
    }

    pub(crate) async fn hash_password(&self, password: String) -> Password {
        self.verifier().hash(password).await
    }

    async fn check_password(
        &self,
        peer: &PeerState,
        name: &[u8],
        stored: Option<Password>,
        password: &[u8],
    ) -> Verdict {
        let verifier = self.verifier();
        let throttle = &self.throttle;
        let user_exists = stored.is_some();
        let candidate = verifier.candidate(name, stored, password);
        let wrong_since = |queued| Verdict::Wrong {
            queued,
            checked: Instant::now(),
        };
        // Repeating a wrong password is no guess, and takes nothing from other logins.
        if verifier.is_repeated_failure(&candidate) {
            return wrong_since(Instant::now());
        }
        let [name, password] = [name, password].map(|text| verifier.fingerprint(text));
        let rank = throttle.rank(peer, name, password);
        if rank.is_suspect() {
            sleep(self.login_delay(SUSPECT_DELAY)).await;
        }
        let queued = Instant::now();
        let permit = peer.admit(rank).await;
        if verifier.is_repeated_failure(&candidate) {
            return wrong_since(queued);
        }
        let is_right = verifier.check_quickly(&candidate);
        if is_right != Some(true) {
            // A flood of made-up names can guess nothing, and must not use up the peer's checks.
            if rank.is_suspect() || (user_exists && is_right == Some(false)) {
                peer.note_guess();
            }
            drop(permit);
            let (_permit, rank) = peer.admit_to_hash(rank).await;
            if let (false, checked) = verifier.check(candidate, rank).await {
                if user_exists && is_right.is_none() {
                    peer.note_guess();
                }
                return Verdict::Wrong { queued, checked };
            }
        }
        throttle.note_right(peer, name, password);
        Verdict::Right
    }

    /// The logins that have been verified, unless `version` is still current. A node with the same key
    /// can [import](Self::import) them, and then needs no slow hash for them after a failover.
    pub(crate) fn export(&self, version: &mut u64) -> Option<Vec<u8>> {
        self.verifier().export(version)
    }

    pub(crate) fn import(&self, logins: &[u8]) {
        self.verifier().import(logins);
    }

    fn verifier(&self) -> &Arc<Verifier> {
        let new = || Verifier::new(self.limits.receive_bytes(), self.key);
        self.verifier.get_or_init(new)
    }

    /// The latest time at which to refuse a login that starts now. After it, the client might time
    /// out without learning the reason.
    fn latest_refusal(&self) -> Instant {
        Instant::now() + self.limits.handshake_time / 4 * 3
    }

    /// A short `handshake-time` must still leave time for an answer.
    fn login_delay(&self, usual: Duration) -> Duration {
        usual.min(self.limits.handshake_time / 4)
    }
}

pub(crate) fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

#[derive(Clone, Copy)]
enum Verdict {
    Right,
    /// `queued` is when the login began to wait for its check, and `checked` is when the check
    /// started.
    Wrong {
        queued: Instant,
        checked: Instant,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_is_refused_from_any_address_but_loopback() {
        let logins = Logins::new(&Config::default(), [0; 16]);
        let admits = |name: &str, address: &str| {
            logins
                .check_guest(name.as_bytes(), is_local(address.parse().unwrap()))
                .is_ok()
        };
        for address in ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"] {
            assert!(admits(GUEST, address), "{address}");
        }
        for address in ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", "0.0.0.0"] {
            assert!(
                !admits(GUEST, address) && admits("ann", address),
                "{address}"
            );
        }
    }
}
