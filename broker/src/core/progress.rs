//! Acts on what has reached the disk, and on the passing of time.

use super::Core;
use super::journal::Waiter;
use crate::catalog::ChangeNumber;

impl Core {
    /// Called when the store or the catalog has got further, and at [`Core::next_deadline`].
    pub(crate) fn advance(&mut self, catalog: ChangeNumber) {
        self.follow_catalog(catalog);
        self.journal.catch_up();
        while let Some(waiter) = self.journal.next_due() {
            match waiter {
                Waiter::Confirms(channel) => self.release_confirms(channel),
                Waiter::Appended(key) => {
                    if let Some(queue) = self.queues.get_mut(key) {
                        queue.backlog.note_arrival();
                        self.stir(key);
                    }
                }
                Waiter::DeliveryMark(key, lane, mark) => {
                    if let Some(queue) = self.queues.get_mut(key) {
                        queue.backlog.allow(lane, mark);
                        self.stir(key);
                    }
                }
            }
        }
        self.release_gated();
        self.effects.input.append(&mut self.stalled);
        self.fire_timers();
    }
}
