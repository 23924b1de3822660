//! Work that may wait for the disk, and so is done outside the core.

use mq_storage::Store;

use super::Core;

/// The work of the step that follows a read.
pub(crate) type Completion = Box<dyn FnOnce(&mut Core) + Send>;

/// The driver runs it on a thread that may block, and then hands its completion to a step.
pub(crate) struct ReadTask(Box<dyn FnOnce(&Store) -> Completion + Send>);

impl ReadTask {
    pub(crate) fn new<T: Send + 'static>(
        work: impl FnOnce(&Store) -> T + Send + 'static,
        then: impl FnOnce(&mut Core, T) + Send + 'static,
    ) -> Self {
        Self(Box::new(|store| {
            let result = work(store);
            Box::new(|core| then(core, result))
        }))
    }

    pub(crate) fn run(self, store: &Store) -> Completion {
        self.0(store)
    }
}
