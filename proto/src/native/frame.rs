//! The frame layout: `len | nameLen | typeName | protobuf | adler32`.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{Error, MAX_NAME_BYTES};

/// The width of each of the three integers.
const WORD: usize = 4;
/// Two integers, and a name of one letter with its NUL.
const MIN_LEN: usize = 2 * WORD + 2;

/// A frame whose layout and checksum are right.
pub(super) struct Frame {
    pub(super) type_name: Bytes,
    pub(super) payload: Bytes,
}

/// Appends a frame whose protobuf bytes are what `payload` appends.
pub(super) fn write(out: &mut Vec<u8>, type_name: &str, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    out.put_u32(type_name.len() as u32 + 1);
    out.put_slice(type_name.as_bytes());
    out.put_u8(0);
    payload(out);
    out.put_u32(adler32(&out[start + WORD..]));
    // Saturating makes the receiver refuse an absurd frame, where wrapping would mislead it.
    let len = u32::try_from(out.len() - start - WORD).unwrap_or(u32::MAX);
    out[start..start + WORD].copy_from_slice(&len.to_be_bytes());
}

/// Takes the first frame off `input`, if all of it is there.
///
/// Reserves nothing for the rest, so that a mere claim of a large frame costs no memory.
pub(super) fn read(input: &mut BytesMut, limit: usize) -> Result<Option<Frame>, Error> {
    let Some(&len) = input.first_chunk() else {
        return Ok(None);
    };
    let len = u32::from_be_bytes(len) as usize;
    if len > limit {
        return Err(Error::FrameTooLarge { len, limit });
    }
    if len < MIN_LEN {
        return Err(Error::Layout("len is too small to hold a type name"));
    }
    if input.len() - WORD < len {
        return Ok(None);
    }
    input.advance(WORD);
    let mut payload = input.split_to(len - WORD).freeze();
    let (sent, computed) = (input.get_u32(), adler32(&payload));
    if sent != computed {
        return Err(Error::Checksum { sent, computed });
    }
    let name_len = payload.get_u32() as usize;
    if !(2..=payload.len().min(MAX_NAME_BYTES + 1)).contains(&name_len) {
        return Err(Error::Layout("nameLen is out of range"));
    }
    let type_name = payload.split_to(name_len - 1);
    if payload.get_u8() != 0 {
        return Err(Error::Layout("the type name does not end with a NUL"));
    }
    Ok(Some(Frame { type_name, payload }))
}

fn adler32(bytes: &[u8]) -> u32 {
    simd_adler32::adler32(&bytes)
}
