//! What front ends and the core say to each other: plain values.

mod client;
mod error;
mod event;
mod message;
mod request;
mod time;

pub(crate) use client::*;
pub(crate) use error::*;
pub(crate) use event::*;
pub(crate) use message::*;
pub(crate) use request::*;
pub(crate) use time::*;

slotmap::new_key_type! {
    pub(crate) struct ConnectionKey;
    pub(crate) struct QueueKey;
    pub(crate) struct ChannelKey;
    pub(crate) struct ConsumerKey;
    pub(crate) struct ExchangeKey;
    pub(crate) struct VhostKey;
}

/// An exchange, which may be a default one. Those have no definition, and so no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExchangeId {
    Default(VhostKey),
    Named(ExchangeKey),
}
