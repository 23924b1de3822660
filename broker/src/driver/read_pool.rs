//! Runs one core's read tasks on a bounded number of threads, and hands on each completion.

use std::collections::VecDeque;
use std::sync::Arc;

use mq_storage::Store;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::budget::Budget;
use super::read_gate::{Permit, ReadGate};
use crate::core::{Completion, ReadTask};

/// How many read tasks run at once. The other threads of the blocking pool stay free.
const READERS: usize = 8;

/// How many reader threads can be *parked*: they wait for memory, and other threads replace them.
const PARKED_READERS: usize = 256;

pub(super) struct ReadPool {
    state: Mutex<State>,
    store: Store,
    gate: Arc<ReadGate>,
    complete: Box<dyn Fn(Completion) + Send + Sync>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<ReadTask>,
    /// The reader threads that are not parked.
    readers: usize,
    parked: usize,
    is_cancelled: bool,
}

impl ReadPool {
    /// `complete` is called on a reader's thread. It is dropped with the pool, after the last read.
    pub(super) fn new(
        store: Store,
        budget: Arc<Budget>,
        complete: impl Fn(Completion) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            store,
            gate: ReadGate::new(budget).into(),
            complete: Box::new(complete),
        })
    }

    pub(super) fn send(self: &Arc<Self>, task: ReadTask) {
        let mut state = self.state.lock();
        if !state.is_cancelled {
            state.waiting.push_back(task);
            self.add_reader(&mut state);
        }
    }

    /// Drops the tasks that wait, and all later ones. The reads under way end without a completion.
    pub(super) fn cancel(&self) {
        let mut state = self.state.lock();
        state.waiting.clear();
        state.is_cancelled = true;
    }

    /// Ends every wait for memory. The store must be closed, so that those reads fail.
    pub(super) fn close(&self) {
        self.gate.close();
    }

    fn add_reader(self: &Arc<Self>, state: &mut State) {
        if state.readers >= READERS || state.waiting.is_empty() {
            return;
        }
        let pool = self.clone();
        if state.parked == 0 {
            tokio::task::spawn_blocking(move || pool.serve());
            state.readers += 1;
            return;
        }
        // Parked readers must not fill the blocking pool, since the spool needs that pool to free
        // the memory that they wait for.
        let runtime = Handle::current();
        let thread = std::thread::Builder::new().spawn(move || {
            let _context = runtime.enter();
            pool.serve();
        });
        state.readers += usize::from(thread.is_ok());
    }

    fn serve(self: &Arc<Self>) {
        let pool = self.clone();
        let store = self.store.with_read_limiter(move |bytes| {
            let permit = pool.admit(bytes);
            Box::new(|payload| permit.attach(payload))
        });
        while let Some(task) = self.take() {
            self.gate.await_output();
            let completion = task.run(&store);
            if !self.state.lock().is_cancelled {
                (self.complete)(completion);
            }
        }
    }

    /// Waits for memory. Another reader goes on meanwhile, so that small reads are not held up.
    fn admit(self: &Arc<Self>, bytes: usize) -> Permit {
        let is_parked = !self.gate.is_open_for(bytes) && self.park();
        let permit = self.gate.admit(bytes);
        if is_parked {
            let mut state = self.state.lock();
            state.parked -= 1;
            state.readers += 1;
        }
        permit
    }

    fn park(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        let may_park = state.parked < PARKED_READERS;
        if may_park {
            state.parked += 1;
            state.readers -= 1;
            self.add_reader(&mut state);
        }
        may_park
    }

    /// The next task. On `None` the reader thread is no longer counted, and has to end.
    fn take(&self) -> Option<ReadTask> {
        let mut state = self.state.lock();
        let is_needed = state.readers <= READERS;
        let task = state.waiting.pop_front_if(|_| is_needed);
        state.readers -= usize::from(task.is_none());
        task
    }
}
