//! Who may connect.

use std::net::IpAddr;
use std::sync::Arc;

use super::Refusal;

/// Returns the user's name. There is one user, whose password is no secret, so only programs on this
/// machine may log in.
pub(crate) fn login(user: &[u8], password: &[u8], peer: IpAddr) -> Result<Arc<str>, Refusal> {
    match (user, password) {
        (b"guest", b"guest") if peer.to_canonical().is_loopback() => Ok("guest".into()),
        (b"guest", b"guest") => Err(Refusal::access(
            "user 'guest' can only connect via localhost",
        )),
        _ => Err(Refusal::access("wrong user name or password")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_logs_in_from_loopback_only() {
        let from = |peer: &str| login(b"guest", b"guest", peer.parse().unwrap()).is_ok();
        assert!(from("127.0.0.1") && from("::1") && from("::ffff:127.0.0.1"));
        assert!(!from("192.0.2.1") && !from("::ffff:192.0.2.1"));
    }
}
