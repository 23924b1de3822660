//! Bounds the memory that half-received messages hold, over all connections.
//!
//! Bytes count when they have arrived, so announcing a large message reserves nothing. If all who
//! are half way just waited at the limit, none would ever finish and give memory back. So one of them
//! at a time, in order of asking, has the turn and reads on.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Mutex, MutexGuard, Notify};

/// A connection may hold this much uncounted, so that small messages and acks never wait.
const FREE_BYTES: usize = 64 << 10;

/// The read that completes a message can bring about this much of the next.
const OVERSHOOT_BYTES: usize = 1 << 20;

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    turn: Mutex<()>,
    /// Use has fallen to the limit.
    relief: Notify,
}

/// One connection's part of the budget, which it gives back when this is dropped.
pub(crate) struct Share<'a> {
    budget: &'a Budget,
    held: usize,
    /// With what the connection has to get down to before it passes the turn on.
    turn: Option<(MutexGuard<'a, ()>, usize)>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            turn: Mutex::new(()),
            relief: Notify::new(),
        }
    }

    pub(crate) fn share(&self) -> Share<'_> {
        Share {
            budget: self,
            held: 0,
            turn: None,
        }
    }

    fn is_spent(&self) -> bool {
        self.used.load(SeqCst) > self.limit
    }
}

impl Share<'_> {
    /// Notes how much the connection holds now, and returns whether it may read more.
    #[inline]
    pub(crate) fn hold(&mut self, bytes: usize) -> bool {
        let (budget, held) = (self.budget, bytes.saturating_sub(FREE_BYTES));
        let before = std::mem::replace(&mut self.held, held);
        if held > before {
            budget.used.fetch_add(held - before, SeqCst);
        } else if held < before && budget.used.fetch_sub(before - held, SeqCst) > budget.limit {
            budget.relief.notify_waiters();
        }
        self.turn
            .take_if(|(_, goal)| (held < before && held <= *goal) || !budget.is_spent());
        if held == 0 || self.has_turn() || !budget.is_spent() {
            return true;
        }
        self.turn = budget.turn.try_lock().ok().map(|turn| (turn, self.goal()));
        self.has_turn()
    }

    /// Waits until the connection may read more.
    pub(crate) async fn wait(&mut self) {
        let budget = self.budget;
        let mut turn = pin!(budget.turn.lock());
        loop {
            // Made before the look at the budget, so that no relief is missed.
            let relief = budget.relief.notified();
            if !budget.is_spent() {
                return;
            }
            tokio::select! {
                turn = &mut turn => return self.turn = Some((turn, self.goal())),
                () = relief => {}
            }
        }
    }

    pub(crate) fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    fn goal(&self) -> usize {
        self.held.max(OVERSHOOT_BYTES)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    const MIB: usize = 1 << 20;

    fn is_ready(future: std::pin::Pin<&mut impl Future>) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        future.poll(&mut context).is_ready()
    }

    #[test]
    fn past_the_limit_one_large_message_is_read_and_small_ones_never_wait() {
        let budget = Budget::new(MIB);
        let [mut first, mut second, mut small] = [(); 3].map(|()| budget.share());
        assert!(first.hold(2 * MIB) && first.hold(9 * MIB));
        assert!(!second.hold(2 * MIB));
        assert!(small.hold(FREE_BYTES));
    }

    #[test]
    fn the_turn_passes_on_with_a_finished_message_though_the_budget_is_still_spent() {
        let budget = Budget::new(MIB);
        let [mut first, mut second] = [(); 2].map(|()| budget.share());
        assert!(first.hold(2 * MIB) && !second.hold(2 * MIB));
        let mut waiting = pin!(second.wait());
        assert!(!is_ready(waiting.as_mut()));
        assert!(!first.hold(MIB));
        assert!(is_ready(waiting));
    }

    #[test]
    fn memory_that_a_lost_connection_held_lets_others_read_without_the_turn() {
        let budget = Budget::new(8 * MIB);
        let [mut lost, mut stalled, mut third] = [(); 3].map(|()| budget.share());
        assert!(lost.hold(7 * MIB) && stalled.hold(2 * MIB) && !third.hold(MIB));
        let mut waiting = pin!(third.wait());
        assert!(!is_ready(waiting.as_mut()));
        drop(lost);
        assert!(is_ready(waiting));
    }
}
