//! Starts a store's background threads, holds its lock, and stops it cleanly.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Mutex, MutexGuard};

use crate::engine::Engine;
use crate::group_commit::{STALL_RETRY, WriteOutcome};
use crate::lock::Lock;
use crate::maintenance::{Scope, Sweep};
use crate::{Error, Result};

/// Closes the store when the last handle is dropped.
pub(crate) struct Lifecycle {
    engine: Arc<Engine>,
    running: Mutex<Option<Running>>,
}

struct Running {
    threads: Vec<JoinHandle<()>>,
    _lock: Lock,
}

impl Lifecycle {
    pub(crate) fn new(engine: Arc<Engine>, lock: Lock) -> Self {
        Self {
            engine,
            running: Mutex::new(Some(Running {
                threads: Vec::new(),
                _lock: lock,
            })),
        }
    }

    pub(crate) fn start_threads(&self) -> Result<()> {
        let mut running = self.running.lock();
        let threads = &mut running.as_mut().ok_or(Error::Closed)?.threads;
        threads.push(self.spawn("mq-log", Engine::run_writer)?);
        threads.push(self.spawn("mq-log-2", Engine::run_second_writer)?);
        threads.push(self.spawn("mq-maintenance", Engine::run_maintenance)?);
        Ok(())
    }

    fn spawn(&self, name: &str, body: fn(&Engine) -> Result<()>) -> Result<JoinHandle<()>> {
        let engine = self.engine.clone();
        let path = self.engine.layout.root.path().to_owned();
        // The thread's result is the error that closed or poisoned the store. Callers get that
        // error from their own calls, so it is dropped here.
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || drop(body(&engine)));
        thread.map_err(|cause| Error::Io {
            operation: "start a thread for",
            path,
            cause: cause.into(),
        })
    }

    pub(crate) fn while_open<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.running
            .lock()
            .as_ref()
            .map_or(Err(Error::Closed), |_| work())
    }

    pub(crate) fn close(&self) -> Result<()> {
        let mut running = self.running.lock();
        let Some(Running { threads, _lock }) = running.take() else {
            return self.engine.state.lock().check_health();
        };
        self.engine.state.lock().closing = true;
        self.engine.wake_threads();
        self.engine.progress.notify_all();
        for thread in threads.into_iter().filter(|thread| !is_current(thread)) {
            if let Err(panic) = thread.join() {
                std::panic::resume_unwind(panic);
            }
        }
        // A vote that is being saved must be on disk before the directory is unlocked.
        let _vote = self.engine.vote.as_ref().map(Mutex::lock);
        // Poisoning wakes the callers that still wait for a commit.
        self.engine
            .finish()
            .map_err(|error| self.engine.poison(error))
    }
}

impl Drop for Lifecycle {
    fn drop(&mut self) {
        let Some(running) = self.running.get_mut().take() else {
            return;
        };
        let on_own_thread = running.threads.iter().any(is_current);
        let closer = Arc::new(Self {
            engine: self.engine.clone(),
            running: Mutex::new(Some(running)),
        });
        let close = move || {
            if let Err(error) = closer.close() {
                tracing::error!(%error, "the store did not stop cleanly");
            }
        };
        // A watcher or a waker may drop the last handle on one of the store's threads, while that
        // thread holds a lock that closing needs. Another thread must then close the store.
        if !on_own_thread || thread::Builder::new().spawn(close.clone()).is_err() {
            close();
        }
    }
}

fn is_current(thread: &JoinHandle<()>) -> bool {
    thread.thread().id() == thread::current().id()
}

impl Engine {
    /// Writes the pending commits. Then, if there is enough disk space, empties the WAL with a
    /// checkpoint and brings every record flag up to date.
    fn finish(&self) -> Result<()> {
        self.write_pending()?;
        self.sync_wal()?;
        let stopped = self.maintain(|maintenance, engine| {
            maintenance.revoke_pins();
            let scope = Scope {
                trim_wal: true,
                ..Scope::all_durable()
            };
            maintenance.checkpoint(engine, scope)?;
            maintenance.sweep(engine, Sweep::Flags)?;
            // The flags in unlinked segments were never flipped, so the unlinking must be durable.
            maintenance.sync_entries(engine)?;
            let progress = engine.state.lock().commits.progress();
            if progress.reached < progress.submitted {
                return engine.write_group(&mut engine.state.lock()).map(drop);
            }
            engine.layout.mark_stopped()
        });
        match stopped {
            Err(error) if error.is_shortage() => {
                tracing::warn!(%error, "some records stay in the WAL until the next start");
                self.write_group(&mut self.state.lock()).map(drop)
            }
            other => other,
        }
    }

    /// Writes all pending commits, and frees WAL space for them if necessary. Does not depend on
    /// the background threads.
    pub(crate) fn write_pending(&self) -> Result<()> {
        let mut state = self.state.lock();
        // The WAL's head when space was last freed. A waiting caller may use that space first, so
        // the disk is full only if the head has not moved since.
        let mut replenished_at = None;
        while !state.commits.is_flushed() {
            match self.write_group(&mut state)? {
                WriteOutcome::Advanced => replenished_at = None,
                // A thread that finds no space returns the writer without a notification, so wait
                // with a timeout.
                WriteOutcome::Stalled if state.commits.is_busy() => {
                    self.progress.wait_for(&mut state, STALL_RETRY);
                }
                WriteOutcome::Stalled if replenished_at == Some(state.ring.logged_bytes()) => {
                    return Err(Error::DiskFull(self.layout.root.path().to_owned()));
                }
                WriteOutcome::Stalled => {
                    let head = state.ring.logged_bytes();
                    let replenished = MutexGuard::unlocked(&mut state, || {
                        self.maintain(|maintenance, engine| {
                            maintenance.replenish_wal(engine, false)
                        })
                    });
                    // After a shortage the writer stalls again, which is handled above.
                    let may_free_more = matches!(replenished, Ok(true)) && !state.ring.has_spare();
                    replenished_at = (!may_free_more).then_some(head);
                }
            }
        }
        Ok(())
    }
}
