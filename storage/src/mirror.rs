//! A container that is kept in two files, such as the manifest.
//!
//! The copies are overwritten in place, which needs no free space. The first copy is synced before
//! the second is written. So at least one copy is always intact.

use crate::disk::{Directory, File};
use crate::format::{BLOCK_BYTES, CONTAINER_BYTES, CONTAINER_HEADER_BYTES};
use crate::{Error, Result};

/// The two copies, open for writing.
pub(crate) struct Mirror {
    copies: [File; 2],
    /// Both files are allocated to at least this length.
    capacity: u64,
    /// `None` until the container has been replaced for the first time.
    written: Option<Written>,
}

/// What it takes to extend a container without reading it.
struct Written {
    header: [u8; CONTAINER_HEADER_BYTES],
    body_bytes: usize,
    body_crc: crc32fast::Hasher,
}

impl Mirror {
    /// Opens or creates both copies, and writes to them a container that one of them holds, if any
    /// does. The caller syncs the directory.
    pub(crate) fn restore(dir: &Directory, names: [&str; 2], container: &[u8]) -> Result<Self> {
        let mut mirror = Self {
            copies: [dir.create_file(names[0])?, dir.create_file(names[1])?],
            capacity: 0,
            written: None,
        };
        mirror.overwrite(container)?;
        mirror.capacity = mirror.shortest()?;
        Ok(mirror)
    }

    /// Writes a container for which both files have space.
    pub(crate) fn overwrite(&self, container: &[u8]) -> Result<()> {
        self.write(&[(0, container)])
    }

    /// The size of the container; `None` if it cannot be [extended](Self::extend) yet.
    pub(crate) fn length(&self) -> Option<usize> {
        let written = self.written.as_ref()?;
        Some(CONTAINER_BYTES + written.body_bytes)
    }

    /// Replaces the container. If the disk allows, also allocates `spare_bytes` for later growth. A
    /// shortage leaves the old container.
    pub(crate) fn replace(&mut self, container: &[u8], spare_bytes: u64) -> Result<()> {
        let ample = self.allocate(container.len(), spare_bytes)?;
        self.overwrite(container).map_err(Error::into_fatal)?;
        let (header, rest) = container.split_at(CONTAINER_HEADER_BYTES);
        let mut written = Written {
            header: header.try_into().expect("the size of a header"),
            body_bytes: container.len() - CONTAINER_BYTES,
            body_crc: crc32fast::Hasher::new(),
        };
        written.body_crc.update(&rest[..written.body_bytes]);
        self.written = Some(written);
        if self.capacity > 2 * ample {
            self.capacity = ample;
            let truncated = self.copies.iter().try_for_each(|file| file.truncate(ample));
            truncated.map_err(Error::into_fatal)?;
        }
        Ok(())
    }

    /// Adds bytes to the end of the container's body. It writes only those, the body's length and the
    /// checksum. A shortage leaves the old container.
    pub(crate) fn extend(&mut self, mut bytes: Vec<u8>, spare_bytes: u64) -> Result<()> {
        let length = self.length().expect("the container has been replaced");
        self.allocate(length + bytes.len(), spare_bytes)?;
        let written = self.written.as_mut().expect("it has a length");
        let offset = (CONTAINER_HEADER_BYTES + written.body_bytes) as u64;
        written.body_bytes += bytes.len();
        written.body_crc.update(&bytes);
        written.header[CONTAINER_HEADER_BYTES - 4..]
            .copy_from_slice(&(written.body_bytes as u32).to_le_bytes());
        let header = written.header;
        let mut crc = crc32fast::Hasher::new();
        crc.update(&header);
        crc.combine(&written.body_crc);
        bytes.extend(crc.finalize().to_le_bytes());
        self.write(&[(offset, &bytes), (0, &header)])
            .map_err(Error::into_fatal)
    }

    /// Allocates space for a container in both files, because running out halfway through a write
    /// could destroy both copies. Returns the length that also has the spare space.
    fn allocate(&mut self, length: usize, spare_bytes: u64) -> Result<u64> {
        // Recovery may have to add an extent to the manifest on a full disk. Any other growth must
        // therefore leave one block spare.
        let grows = self.length().is_some_and(|before| length > before);
        let needed = length as u64 + if grows { BLOCK_BYTES } else { 0 };
        let ample =
            (length as u64 + spare_bytes.max(BLOCK_BYTES)).next_multiple_of(4 * BLOCK_BYTES);
        if ample <= self.capacity {
            return Ok(ample);
        }
        let grow = |length| {
            self.copies
                .iter()
                .try_for_each(|file| file.allocate(length))
        };
        grow(needed)?;
        match grow(ample) {
            Err(error) if !error.is_shortage() => return Err(error),
            _ => {}
        }
        let capacity = self.shortest()?;
        if capacity > self.capacity {
            // Without this sync, a power cut could leave the second copy too short to be restored
            // from the first.
            self.copies[1].sync()?;
            self.capacity = capacity;
        }
        Ok(ample)
    }

    fn write(&self, pieces: &[(u64, &[u8])]) -> Result<()> {
        let write = |file: &File| {
            pieces
                .iter()
                .try_for_each(|(at, bytes)| file.write(*at, bytes))
        };
        write(&self.copies[0])?;
        self.copies[0].sync()?;
        write(&self.copies[1])?;
        self.copies[1].sync()
    }

    fn shortest(&self) -> Result<u64> {
        Ok(self.copies[0].length()?.min(self.copies[1].length()?))
    }
}
