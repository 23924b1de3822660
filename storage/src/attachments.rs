//! Attachments: bytes that the store's owner logs with a commit, and the store keeps for it.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::CommitNumber;

/// Bytes that were [attached](crate::Commit::attach) to a commit.
///
/// An attachment lets a program change state that it keeps elsewhere, atomically with its queues.
/// The program copies each applied attachment into that state, together with the commit's number,
/// and then [releases](crate::Store::release_attachments) it. Until then the store keeps the
/// attachment in memory and in its checkpoints, so it holds up no other commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The commit that carried the bytes.
    pub commit: CommitNumber,
    /// The bytes of all calls of `attach` on that commit, end to end.
    pub bytes: Bytes,
}

/// The attachments that are applied and not released, in the order of their commits.
#[derive(Clone, Default)]
pub(crate) struct Attachments {
    held: VecDeque<Attachment>,
    bytes: u64,
    last_released: CommitNumber,
}

impl Attachments {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn last_released(&self) -> CommitNumber {
        self.last_released
    }

    /// The last commit that had an attachment, released or not.
    pub(crate) fn last(&self) -> CommitNumber {
        let last = self.held.back();
        last.map_or(self.last_released, |last| last.commit)
    }

    pub(crate) fn after(&self, commit: CommitNumber) -> impl Iterator<Item = &Attachment> {
        let earlier = self.held.partition_point(|held| held.commit <= commit);
        self.held.range(earlier..)
    }

    /// Ignores an attachment that has been added before, as a replay offers it.
    pub(crate) fn push(&mut self, attachment: Attachment) {
        if attachment.commit > self.last() {
            self.bytes += attachment.bytes.len() as u64;
            self.held.push_back(attachment);
        }
    }

    /// Drops the attachments through the one of commit `last`.
    pub(crate) fn release(&mut self, last: CommitNumber) {
        while let Some(released) = self.held.pop_front_if(|held| held.commit <= last) {
            self.bytes -= released.bytes.len() as u64;
        }
        if self.held.is_empty() {
            self.held.shrink_to_fit();
        }
        self.last_released = self.last_released.max(last);
    }
}
