//! Where a queue's latest messages have come from.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::core::api::{Identity, Millis};

/// A further publisher replaces the one that has been silent for longest.
const MAX_PUBLISHERS: usize = 16;

#[derive(Clone)]
pub(crate) enum Publisher {
    /// Connections with the same user, host, protocol and client name have the same number, and count
    /// as one. A script that connects for each message would otherwise push all others out.
    Client(u64, Arc<Identity>),
    /// The dead letters of the queue of this name.
    DeadLetters(Arc<str>),
    /// A redrive from the queue of this name.
    Redrive(Arc<str>),
    /// The delayed exchange of this name.
    DelayedExchange(Arc<str>),
}

impl Publisher {
    pub(crate) fn client(identity: Arc<Identity>) -> Self {
        let Identity {
            user,
            host,
            client,
            dialect,
            ..
        } = &*identity;
        let number = FixedState::default().hash_one((user, host, client, *dialect as u8));
        Self::Client(number, identity)
    }

    #[inline]
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Client(one, _), Self::Client(other, _)) => one == other,
            (Self::DeadLetters(one), Self::DeadLetters(other))
            | (Self::Redrive(one), Self::Redrive(other))
            | (Self::DelayedExchange(one), Self::DelayedExchange(other)) => one == other,
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Published {
    /// For a client, with a connection that it has used within a second of its last message.
    pub by: Publisher,
    /// Since it entered the list.
    pub messages: u64,
    pub last_at: Millis,
}

#[derive(Default)]
pub(super) struct Publishers(Vec<Published>);

impl Publishers {
    #[inline]
    pub(super) fn count(&mut self, by: &Publisher, now: Millis) {
        match self.0.iter_mut().find(|one| one.by.is(by)) {
            Some(known) if known.last_at == now => known.messages += 1,
            Some(known) => {
                if known.last_at.0 / 1000 != now.0 / 1000 {
                    known.by = by.clone();
                }
                (known.messages, known.last_at) = (known.messages + 1, now);
            }
            None => self.add(by, now),
        }
    }

    #[cold]
    fn add(&mut self, by: &Publisher, now: Millis) {
        if self.0.len() == MAX_PUBLISHERS {
            self.0.sort_by_key(|one| std::cmp::Reverse(one.last_at));
            self.0.pop();
        }
        self.0.reserve_exact(1);
        self.0.push(Published {
            by: by.clone(),
            messages: 1,
            last_at: now,
        });
    }

    pub(super) fn all(&self) -> &[Published] {
        &self.0
    }
}
