//! Pins keep a snapshot's segments unchanged for as long as the snapshot exists.
//!
//! A pinned segment may still grow, since the snapshot reads it only up to its earlier length.
//! Newer segments are created and deleted as usual, so a snapshot costs at most its own size in
//! disk space.

use std::sync::{Arc, Weak};

use super::Maintenance;
use crate::segment::SegmentId;

/// Until the pin is dropped, no segment with a lower id is unlinked, is rewritten, or has a flag
/// flipped.
pub(crate) type Pin = Arc<SegmentId>;

#[derive(Default)]
pub(super) struct Pins(Vec<Weak<SegmentId>>);

impl Pins {
    pub(super) fn hold(&self, id: SegmentId) -> bool {
        let mut living = self.0.iter().filter_map(Weak::upgrade);
        living.any(|bound| id < *bound)
    }
}

impl Maintenance {
    /// Pins every segment that has an id by now.
    pub(crate) fn pin(&mut self) -> Pin {
        let pin = Arc::new(self.manifest.next_segment);
        self.pins.0.retain(|pin| pin.strong_count() > 0);
        self.pins.0.push(Arc::downgrade(&pin));
        pin
    }

    /// The manifest as a snapshot stores it.
    pub(crate) fn snapshot_manifest(&mut self) -> Vec<u8> {
        self.manifest.encode_without_wal()
    }

    /// Only for a store that is closing, whose snapshots can no longer be read.
    pub(crate) fn revoke_pins(&mut self) {
        self.pins.0.clear();
    }
}
