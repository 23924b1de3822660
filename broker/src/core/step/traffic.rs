//! What passes the exchanges: counts, and the keys that led to no queue.

use std::collections::VecDeque;

use slotmap::SecondaryMap;

use super::{Counted, Meter};
use crate::core::api::{ExchangeId, ExchangeKey, Millis, VhostKey};

/// How many unroutable keys an exchange keeps.
const MAX_KEYS: usize = 10;

#[derive(Clone, Default)]
pub(crate) struct ExchangeTraffic {
    pub meter: Meter,
    /// Each key once, the latest first.
    pub unroutable: VecDeque<UnroutableKey>,
}

#[derive(Clone)]
pub(crate) struct UnroutableKey {
    pub key: Box<[u8]>,
    /// Since the key entered the list.
    pub count: u64,
    pub last_at: Millis,
}

/// The entry of a deleted exchange stays until another exchange takes its slot.
#[derive(Default)]
pub(crate) struct Traffic {
    defaults: SecondaryMap<VhostKey, ExchangeTraffic>,
    named: SecondaryMap<ExchangeKey, ExchangeTraffic>,
}

impl Traffic {
    pub(crate) fn get(&self, exchange: ExchangeId) -> ExchangeTraffic {
        let traffic = match exchange {
            ExchangeId::Default(vhost) => self.defaults.get(vhost),
            ExchangeId::Named(key) => self.named.get(key),
        };
        traffic.cloned().unwrap_or_default()
    }

    /// `None` if another exchange has taken its slot.
    #[inline]
    fn entry(&mut self, exchange: ExchangeId) -> Option<&mut ExchangeTraffic> {
        Some(match exchange {
            ExchangeId::Default(vhost) => self.defaults.entry(vhost)?.or_default(),
            ExchangeId::Named(key) => self.named.entry(key)?.or_default(),
        })
    }

    #[inline]
    pub(super) fn count_publish(&mut self, exchange: ExchangeId, now: Millis) {
        if let Some(traffic) = self.entry(exchange) {
            traffic.meter.add(Counted::Publish, 1, now);
        }
    }

    pub(crate) fn count_unroutable(
        &mut self,
        exchanges: &[ExchangeId],
        key: &[u8],
        what: Counted,
        now: Millis,
    ) {
        for &exchange in exchanges {
            let Some(ExchangeTraffic { meter, unroutable }) = self.entry(exchange) else {
                continue;
            };
            meter.add(what, 1, now);
            let known = unroutable.iter().position(|one| *one.key == *key);
            let known = known.and_then(|index| unroutable.remove(index));
            let (key, count) = known.map_or_else(|| (key.into(), 0), |one| (one.key, one.count));
            unroutable.truncate(MAX_KEYS - 1);
            unroutable.push_front(UnroutableKey {
                key,
                count: count + 1,
                last_at: now,
            });
        }
    }
}
