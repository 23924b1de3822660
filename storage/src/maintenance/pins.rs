//! Keeps the queue files that a snapshot names as they are, for as long as it lives.
//!
//! Such a file may still grow, since a snapshot reads it only up to the length that it had. Newer
//! files come and go as usual, so a snapshot costs at most its own size in disk space.

use std::sync::{Arc, Weak};

use crate::segment::SegmentId;

/// Until it is dropped, no file with a lower id is unlinked, rewritten, or has a flag flipped.
pub(crate) type Pin = Arc<SegmentId>;

#[derive(Default)]
pub(crate) struct Pins(Vec<Weak<SegmentId>>);

impl Pins {
    pub(crate) fn pin_below(&mut self, id: SegmentId) -> Pin {
        let pin = Arc::new(id);
        self.0.retain(|pin| pin.strong_count() > 0);
        self.0.push(Arc::downgrade(&pin));
        pin
    }

    pub(super) fn hold(&self, id: SegmentId) -> bool {
        let mut living = self.0.iter().filter_map(Weak::upgrade);
        living.any(|bound| id < *bound)
    }

    /// Only for a store that is closing, whose snapshots can no longer be read.
    pub(crate) fn revoke(&mut self) {
        self.0.clear();
    }
}
