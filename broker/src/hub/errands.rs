//! Runs work that may block on threads of its own: the core's reads from disk, and anything else.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Hub;
use crate::core::Errand;

/// How many queues can wait for the disk at once. The other threads of the blocking pool stay free.
const READERS: usize = 8;

#[derive(Default)]
pub(super) struct Errands {
    waiting: VecDeque<Errand>,
    readers: usize,
}

impl Errands {
    pub(super) fn send(&mut self, hub: &Arc<Hub>, errand: Errand) {
        self.waiting.push_back(errand);
        if self.readers < READERS {
            self.readers += 1;
            let hub = hub.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(errand) = Self::take(&hub) {
                    hub.step(errand.run(&hub.store));
                }
            });
        }
    }

    /// A reader that gets none has to end.
    fn take(hub: &Hub) -> Option<Errand> {
        let errands = &mut hub.inner.lock().errands;
        let errand = errands.waiting.pop_front();
        errands.readers -= usize::from(errand.is_none());
        errand
    }

    pub(super) fn cancel(&mut self) {
        self.waiting.clear();
    }
}

/// Runs work that takes long on the blocking pool.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops the caller too.
        Err(_) => std::future::pending().await,
    }
}
