//! Checks passwords, for every front end, away from the core's lock and from the threads that move
//! messages.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::OwnedMutexGuard;

use crate::core::Refusal;
use crate::definitions::{Password, UserDefinition};
use crate::hub::{Hub, blocking};

/// Everyone knows this user's first password.
pub(crate) const GUEST: &str = "guest";

/// Checked in place of a user who does not exist, so that the time tells nothing.
static NOBODY: LazyLock<Password> =
    LazyLock::new(|| Password::new(uuid::Uuid::new_v4().as_bytes()));

#[derive(Default)]
pub(crate) struct Logins {
    /// One slow hash runs at a time, which bounds what wrong passwords can cost.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// By user, a quick digest of the stored hash and the password that last matched it. When all
    /// clients reconnect at once, only the first pays for the slow hash.
    matched: Mutex<HashMap<Arc<str>, [u8; 32]>>,
}

pub(crate) fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

pub(crate) fn check_guest(name: &[u8], is_local: bool) -> Result<(), Refusal> {
    if name == GUEST.as_bytes() && !is_local {
        return Err(Refusal::access(
            "user 'guest' can only connect via localhost",
        ));
    }
    Ok(())
}

impl Hub {
    pub(crate) async fn log_in(
        &self,
        name: &[u8],
        password: &[u8],
        peer: IpAddr,
    ) -> Result<UserDefinition, Refusal> {
        check_guest(name, is_local(peer))?;
        let user = str::from_utf8(name)
            .ok()
            .and_then(|name| self.view(|core| core.user(name).cloned()));
        let matches = match &user {
            Some(user) if !user.password.is_slow() => user.password.matches(password),
            _ => self.logins.check_slowly(user.as_ref(), password).await,
        };
        user.filter(|_| matches)
            .ok_or_else(|| Refusal::access("wrong user name or password"))
    }

    pub(crate) async fn hash_password(&self, password: String) -> Password {
        let turn = self.logins.await_turn().await;
        in_turn(turn, move || Password::new(password.as_bytes()))
            .await
            .0
    }
}

impl Logins {
    async fn check_slowly(&self, user: Option<&UserDefinition>, password: &[u8]) -> bool {
        let (name, hash) = user
            .map(|user| (user.name.clone(), user.password.clone()))
            .unzip();
        let stored = hash.as_ref().map_or("", |hash| &hash.password_hash);
        let digest: [u8; 32] = Sha256::new()
            .chain_update(stored)
            .chain_update(password)
            .finalize()
            .into();
        let is_known = || {
            name.as_ref().is_some_and(|name| {
                self.matched
                    .lock()
                    .get(name)
                    .is_some_and(|known| known.ct_eq(&digest).into())
            })
        };
        if is_known() {
            return true;
        }
        let turn = self.await_turn().await;
        if is_known() {
            return true;
        }
        let password = password.to_vec();
        // The turn lasts until the match is noted, which those who wait are about to look for.
        let (matches, _turn) = in_turn(turn, move || {
            hash.as_ref().unwrap_or_else(|| &NOBODY).matches(&password)
        })
        .await;
        self.matched
            .lock()
            .extend(name.filter(|_| matches).map(|name| (name, digest)));
        matches
    }

    async fn await_turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }
}

/// The work holds the turn, since it goes on when a client hangs up and its caller is dropped.
async fn in_turn<T: Send + 'static>(
    turn: OwnedMutexGuard<()>,
    work: impl FnOnce() -> T + Send + 'static,
) -> (T, OwnedMutexGuard<()>) {
    blocking(move || (work(), turn)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_is_refused_from_any_address_but_loopback() {
        let admits = |name: &str, address: &str| {
            check_guest(name.as_bytes(), is_local(address.parse().unwrap())).is_ok()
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

    #[tokio::test]
    async fn a_hash_keeps_its_turn_when_its_caller_is_dropped() {
        let logins = Logins::default();
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        let hashing = in_turn(logins.await_turn().await, move || finished.recv());
        tokio::select! {
            biased;
            _ = hashing => unreachable!("the work waits"),
            () = std::future::ready(()) => {}
        }
        assert!(logins.turn.try_lock().is_err());
        drop(finish);
        drop(logins.await_turn().await);
    }
}
