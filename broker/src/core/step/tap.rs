//! Taps: bounded copies of the messages that pass an exchange, for an operator who watches it.
//!
//! A tap is polled, and ends when it has not been for a while. It never slows a publisher: a message that
//! does not fit is only counted.

use std::sync::Arc;

use bytes::Bytes;

use super::Uptime;
use crate::core::api::{BrokerError, ExchangeId, Message, MessageFlags, Millis, Result, ensure};

/// The most bytes of a body that a tap shows.
pub(crate) const TAPPED_BODY_BYTES: usize = 64 << 10;

/// A tap takes no more once it holds this many messages, or this many bytes.
const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: usize = 1 << 20;

const MAX_TAPS: usize = 32;
const MAX_USER_TAPS: usize = 8;

const IDLE_MS: u64 = 5000;

pub(crate) struct MessageCopy {
    /// Its body is cut, a little after [`TAPPED_BODY_BYTES`].
    pub envelope: Bytes,
    pub body_bytes: usize,
    pub at: Millis,
}

/// What has passed since the last poll.
#[derive(Default)]
pub(crate) struct Tapped {
    pub copies: Vec<MessageCopy>,
    pub missed: u64,
    bytes: usize,
}

struct Tap {
    id: u64,
    user: Arc<str>,
    exchange: ExchangeId,
    ends_at: Uptime,
    tapped: Tapped,
}

#[derive(Default)]
pub(crate) struct Taps {
    open: Vec<Tap>,
    last_id: u64,
}

impl Taps {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Returns the new tap's id.
    pub(crate) fn open(&mut self, user: &str, exchange: ExchangeId, uptime: Uptime) -> Result<u64> {
        self.end_idle(uptime);
        let own = self.open.iter().filter(|tap| *tap.user == *user).count();
        ensure(
            self.open.len() < MAX_TAPS && own < MAX_USER_TAPS,
            format_args!(
                "at most {MAX_TAPS} tails can run at once, and {MAX_USER_TAPS} of one user"
            ),
        )?;
        self.last_id += 1;
        self.open.push(Tap {
            id: self.last_id,
            user: user.into(),
            exchange,
            ends_at: uptime + IDLE_MS,
            tapped: Tapped::default(),
        });
        Ok(self.last_id)
    }

    pub(crate) fn poll(
        &mut self,
        id: u64,
        user: &str,
        exchange: ExchangeId,
        uptime: Uptime,
    ) -> Result<Tapped> {
        self.end_idle(uptime);
        let is_meant = |tap: &&mut Tap| (tap.id, &*tap.user, tap.exchange) == (id, user, exchange);
        let Some(tap) = self.open.iter_mut().find(is_meant) else {
            return Err(BrokerError::precondition(format_args!(
                "this tail has ended, as one does that is not read for {} s",
                IDLE_MS / 1000
            )));
        };
        tap.ends_at = uptime + IDLE_MS;
        Ok(std::mem::take(&mut tap.tapped))
    }

    #[cold]
    pub(super) fn copy(
        &mut self,
        exchanges: &[ExchangeId],
        (message, flags): (&Message<'_>, MessageFlags),
        (now, uptime): (Millis, Uptime),
    ) {
        self.end_idle(uptime);
        let taps = self.open.iter_mut();
        for Tap { tapped, .. } in taps.filter(|tap| exchanges.contains(&tap.exchange)) {
            if tapped.copies.len() >= MAX_MESSAGES || tapped.bytes >= MAX_BYTES {
                tapped.missed += 1;
                continue;
            }
            // One more byte tells a reader that a character was cut, and is not invalid.
            let start = Message {
                body: &message.body[..message.body.len().min(TAPPED_BODY_BYTES + 1)],
                source: None,
                ..*message
            };
            let envelope = start.to_delivery(flags);
            tapped.bytes += envelope.len();
            tapped.copies.push(MessageCopy {
                envelope,
                body_bytes: message.body.len(),
                at: now,
            });
        }
    }

    fn end_idle(&mut self, uptime: Uptime) {
        self.open.retain(|tap| tap.ends_at > uptime);
    }
}
