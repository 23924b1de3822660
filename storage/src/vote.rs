//! A replica's term and vote, in two small files of their own.

use bytes::{Buf, BufMut};

use crate::disk::Access;
use crate::format::{self, Magic};
use crate::layout::Layout;
use crate::mirror::Mirror;
use crate::{Error, Result};

const MAGIC: &Magic = b"mq-votes";
pub(crate) const FILE_NAMES: [&str; 2] = ["vote.0", "vote.1"];
/// The most bytes in [`Vote::data`].
pub const MAX_VOTE_BYTES: usize = 1024;

/// What a replica must not forget about elections. A new store has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    /// The latest term that the replica has seen.
    pub term: u64,
    /// Whatever else the consensus layer needs, such as the replica's identity and whom it has voted
    /// for. A repair empties this, because the replica may then lack entries that it has
    /// acknowledged. A snapshot does not include it.
    pub data: Vec<u8>,
    /// Recovery sets this before it drops an incomplete end of the log. That is normal after a crash. But
    /// damage to the last entries looks the same, so the replica may have acknowledged them.
    pub had_torn_write: bool,
}

impl Vote {
    fn encode(&self) -> Vec<u8> {
        format::wrap(MAGIC, |out| {
            out.put_u64_le(self.term);
            out.put_u8(self.had_torn_write.into());
            out.put_slice(&self.data);
        })
    }

    /// The vote in each copy; `None` for one that is missing or damaged. The first is never older.
    pub(crate) fn read_copies(layout: &Layout) -> Result<[Option<Self>; 2]> {
        let read = |name| {
            let Some(file) = layout.root.open(name, Access::Read)? else {
                return Ok(None);
            };
            let bytes = file.read(0, format::BLOCK_BYTES as usize)?;
            let body = format::unwrap(MAGIC, &bytes, file.path())?;
            Ok(body.and_then(|mut body| {
                let term = body.try_get_u64_le().ok()?;
                let had_torn_write = body.try_get_u8().ok()? != 0;
                let data = body.to_vec();
                Some(Self {
                    term,
                    data,
                    had_torn_write,
                })
            }))
        };
        Ok([read(FILE_NAMES[0])?, read(FILE_NAMES[1])?])
    }

    /// The newest intact copy.
    pub(crate) fn load(layout: &Layout) -> Result<Option<Self>> {
        Ok(Self::read_copies(layout)?.into_iter().flatten().next())
    }
}

pub(crate) struct VoteFile {
    files: Mirror,
    vote: Vote,
}

impl VoteFile {
    /// Writes the vote that was loaded to both copies. The caller syncs the directory.
    pub(crate) fn restore(layout: &Layout, vote: Vote) -> Result<Self> {
        let files = Mirror::restore(&layout.root, FILE_NAMES, &vote.encode())?;
        Ok(Self { files, vote })
    }

    pub(crate) fn vote(&self) -> &Vote {
        &self.vote
    }

    pub(crate) fn save(&mut self, vote: Vote) -> Result<()> {
        if vote.data.len() > MAX_VOTE_BYTES {
            return Err(Error::TooLarge {
                what: "a vote",
                bytes: vote.data.len(),
                limit: MAX_VOTE_BYTES,
            });
        }
        // The largest vote fits the block that each file already has, so this works on a full disk.
        self.files.overwrite(&vote.encode())?;
        self.vote = vote;
        Ok(())
    }
}
