//! Batches: commits whose records have their positions, in the form in which nodes exchange them.
//!
//! ```text
//! length of changes u32 | changes | payloads
//! ```

use bytes::{BufMut, Bytes};

use crate::changes::Changes;
use crate::format::{Malformed, get_bytes};
use crate::payloads::Payloads;
use crate::{Error, MAX_COMMIT_BYTES, Result};

/// The contents of one entry of the log: a [`Commit`](crate::Commit) whose records have their
/// positions. It is valid only directly after the batches that were prepared before it. The default
/// changes nothing, and is valid anywhere.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) changes: Changes,
    pub(crate) payloads: Payloads,
    pub(crate) footprint: u64,
    /// This store has found disk space for the records.
    pub(crate) is_admitted: bool,
    /// The batch's number among those that this store has prepared; 0 if another store has.
    pub(crate) serial: u64,
}

impl Batch {
    /// For changes that were read from a file, or received from another node.
    pub(crate) fn new(changes: Changes, payloads: Payloads) -> Self {
        Self {
            footprint: changes.footprint(),
            changes,
            payloads,
            ..Self::default()
        }
    }

    /// A batch that changes no queue, and is therefore valid anywhere.
    pub fn from_attachment(attachment: Vec<u8>) -> Self {
        let changes = Changes {
            attachment,
            ..Changes::default()
        };
        Self::new(changes, Payloads::default())
    }

    /// Whether it does no more than remove records, which callers seldom wait for.
    pub fn only_removes(&self) -> bool {
        self.changes.only_removes()
    }

    /// The commit's [attachment](crate::Attachment); empty if it has none.
    pub fn attachment(&self) -> &[u8] {
        &self.changes.attachment
    }

    /// The disk space that its records take in segments.
    pub fn footprint(&self) -> u64 {
        self.footprint
    }

    /// The size of the batch's encoding.
    pub fn encoded_bytes(&self) -> usize {
        size_of::<u32>() + self.changes.encoded_bytes() + self.payloads.len()
    }

    /// The batch's encoding, in parts. No payload is copied.
    pub fn encode(&self) -> impl Iterator<Item = Bytes> {
        let mut changes = Vec::new();
        changes.put_u32_le(self.changes.encoded_bytes() as u32);
        self.changes.encode(&mut changes);
        std::iter::once(changes.into()).chain(self.payloads.parts().cloned())
    }

    /// Decodes the concatenated parts of [`encode`](Self::encode). The batch keeps `bytes`. The
    /// encoding has no checksum, so the transport must protect it.
    pub fn decode(bytes: Bytes) -> Result<Self> {
        let decode = || {
            let mut payloads = &bytes[..];
            let changes = get_bytes(&mut payloads)?;
            let changes = Changes::decode(changes, payloads.len())?;
            let batch = Self::new(changes, bytes.slice_ref(payloads).into());
            let fits = bytes.len() <= size_of::<u32>() + MAX_COMMIT_BYTES;
            fits.then_some(batch).ok_or(Malformed)
        };
        decode().map_err(|Malformed| Error::replication("a batch is malformed"))
    }
}
