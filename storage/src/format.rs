//! What all file formats share: the version, the checksummed container, and little-endian fields.
//!
//! ```text
//! container: magic [8] | version u32 | body length u32 | body | crc32 of all before it
//! ```
//!
//! The container is the same in every version, so that a newer file can be distinguished from a
//! damaged one.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};
use fastrand::Rng;

use crate::{Error, Result};

/// The version of every file that this release writes.
///
/// It also increases when the broker changes what it keeps in records, lanes, tallies or attempt
/// counts.
pub const FORMAT_VERSION: u32 = 2;

/// The versions that this release reads.
pub(crate) const VERSIONS: [u32; 2] = [FORMAT_VERSION, 1];

/// The unit in which disks and the page cache write.
pub(crate) const BLOCK_BYTES: u64 = 4096;

/// The size of a container without its body.
pub(crate) const CONTAINER_BYTES: usize = 20;

/// An upper bound on every position, sequence, commit number and id. A file with a larger value is
/// damaged. Adding two smaller values cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 62;

pub(crate) type Magic = [u8; 8];

/// Bytes that do not follow their format.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// The size of a container's fields before its body.
pub(crate) const CONTAINER_HEADER_BYTES: usize = 16;

/// Wraps the bytes that `body` writes in a container.
pub(crate) fn wrap(magic: &Magic, body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    wrap_as(FORMAT_VERSION, magic, body)
}

/// Like [`wrap`], for comparing with a file that an earlier release wrote.
pub(crate) fn wrap_as(version: u32, magic: &Magic, body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = magic.to_vec();
    out.put_u32_le(version);
    out.put_u32_le(0);
    let start = out.len();
    body(&mut out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    out.put_u32_le(crc32fast::hash(&out));
    out
}

/// The version of a container that [`unwrap`] has accepted.
pub(crate) fn version_of(container: &[u8]) -> u32 {
    (&container[size_of::<Magic>()..]).get_u32_le()
}

/// The body of the container that `bytes` starts with; `None` if the container is damaged.
pub(crate) fn unwrap<'a>(magic: &Magic, bytes: &'a [u8], path: &Path) -> Result<Option<&'a [u8]>> {
    let parse = || {
        let mut input = bytes.strip_prefix(magic).ok_or(Malformed)?;
        let version = input.try_get_u32_le()?;
        let body = get_bytes(&mut input)?;
        let covered = &bytes[..bytes.len() - input.len()];
        let intact = input.try_get_u32_le()? == crc32fast::hash(covered);
        intact.then_some((version, body)).ok_or(Malformed)
    };
    match parse() {
        Ok((version, body)) if VERSIONS.contains(&version) => Ok(Some(body)),
        Ok((version, _)) => Err(Error::UnknownVersion {
            path: path.to_owned(),
            version,
        }),
        Err(Malformed) => Ok(None),
    }
}

/// A CRC-32 seeded with a salt and an offset, so that a stale or misplaced copy of the bytes fails
/// the check.
#[inline]
pub(crate) fn salted_crc<'a>(
    salt: u64,
    offset: u64,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> u32 {
    let seed = (salt ^ offset).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mut hasher = crc32fast::Hasher::new_with_initial((seed >> 32) as u32);
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

thread_local! {
    /// The generator of salts. It is not fastrand's thread-local generator, which the embedding
    /// program may have seeded.
    pub(crate) static SALTS: RefCell<Rng> = Rng::with_seed(RandomState::new().hash_one(0)).into();
}

pub(crate) fn new_salt() -> u64 {
    SALTS.with_borrow_mut(|salts| salts.u64(..))
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

pub(crate) fn get_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = input.try_get_u32_le()? as usize;
    input.split_off(..length).ok_or(Malformed)
}

/// Reads a position, a sequence, a commit number or a file id, and checks it against [`MAX_COUNT`].
pub(crate) fn get_count(input: &mut &[u8]) -> Result<u64, Malformed> {
    Some(input.try_get_u64_le()?)
        .filter(|&count| count < MAX_COUNT)
        .ok_or(Malformed)
}

pub(crate) fn get_text(input: &mut &[u8]) -> Result<String, Malformed> {
    String::from_utf8(get_bytes(input)?.to_vec()).map_err(|_| Malformed)
}

/// The id that a file's name starts with.
pub(crate) fn id_in_name(name: &str) -> Option<u64> {
    u64::from_str_radix(name.get(..16)?, 16)
        .ok()
        .filter(|&id| id < MAX_COUNT)
}

pub(crate) fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    let at = out.len();
    out.put_u32_le(0);
    let count = items.into_iter().map(|item| put(out, item)).count() as u32;
    out[at..at + 4].copy_from_slice(&count.to_le_bytes());
}

/// Reads a list. Its count is untrusted, so memory is allocated item by item.
pub(crate) fn get_list<T, List: FromIterator<T>>(
    input: &mut &[u8],
    mut get: impl FnMut(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<List, Malformed> {
    (0..input.try_get_u32_le()?).map(|_| get(input)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: &Magic = b"testfile";

    #[test]
    fn every_flipped_bit_reads_as_damage_and_never_as_another_version() {
        let file = wrap(MAGIC, |out| out.put_slice(b"body"));
        assert_eq!(
            unwrap(MAGIC, &file, Path::new("f")).unwrap(),
            Some(&b"body"[..])
        );
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(unwrap(MAGIC, &damaged, Path::new("f")).unwrap(), None);
        }
    }

    #[test]
    fn a_checksum_passes_at_no_other_offset_and_under_no_other_salt() {
        let sums: std::collections::BTreeSet<_> = [(7, 0), (7, 1), (7, 4096), (7 << 40, 0)]
            .map(|(salt, offset)| salted_crc(salt, offset, [&[0; 24][..]]))
            .into();
        assert_eq!(sums.len(), 4);
    }
}
