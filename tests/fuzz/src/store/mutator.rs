//! Lets a fuzzer change any field of a file while the file is being written, and so before its
//! checksum is computed.
//!
//! Every number, list and byte string is a field, numbered in the order of writing. An input names
//! a few fields and mutates them, so the empty input gives a valid file and a short input a nearly
//! valid file.

use std::ops::Range;

use bytes::BufMut;

use super::fixture::Format;
use crate::input::{Input, Splice};

/// Each mutation takes this many input bytes, so that the fuzzer can change one without shifting
/// the others.
const MUTATION_BYTES: usize = 24;

/// A store's counts end at 2⁶², so one that starts just below that cannot go on.
const NEARLY_SPENT: Range<u64> = (1 << 62) - (1 << 34)..1 << 62;

#[derive(Default)]
pub(super) struct Mutator<'a> {
    pub format: Format,
    /// Each mutation, with the number of its field.
    mutations: Vec<(usize, &'a [u8])>,
    /// How many fields have been written.
    fields_written: usize,
    /// Whether a [misleading](Self::misleading) field has been mutated.
    misleads: bool,
}

impl<'a> Mutator<'a> {
    /// Makes a mutator for the output of `write`, which is run once to count its fields.
    pub(super) fn new<T>(
        format: Format,
        input: &'a [u8],
        write: impl FnOnce(&mut Self) -> T,
    ) -> Self {
        let mut unmutated = Self {
            format,
            ..Self::default()
        };
        write(&mut unmutated);
        let mutations = input.chunks(MUTATION_BYTES).map(|mutation| {
            let mut mutation = Input(mutation);
            (
                usize::from(mutation.short()) % unmutated.fields_written,
                mutation.0,
            )
        });
        Self {
            format,
            mutations: mutations.collect(),
            ..Self::default()
        }
    }

    pub(super) fn misleads(&self) -> bool {
        self.misleads
    }

    fn mutations(&mut self) -> impl Iterator<Item = Input<'a>> {
        let field = self.fields_written;
        self.fields_written += 1;
        let mutations = self
            .mutations
            .iter()
            .filter(move |(number, _)| *number == field);
        mutations.map(|&(_, mutation)| Input(mutation))
    }

    /// Writes fields that say which record is where. No reader can detect a wrong value there under
    /// a valid checksum, so a record may then be missed, or taken for another.
    pub(super) fn misleading<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.fields_written;
        let written = write(self);
        self.misleads |= self
            .mutations
            .iter()
            .any(|(field, _)| (first..self.fields_written).contains(field));
        written
    }

    pub(super) fn number(&mut self, valid: u64) -> u64 {
        let mutated = self
            .mutations()
            .fold(valid, |value, mut mutation| match mutation.below(4) {
                0 => value.wrapping_add(mutation.number()),
                1 => value.wrapping_sub(mutation.number()),
                _ => mutation.number(),
            });
        if NEARLY_SPENT.contains(&mutated) {
            NEARLY_SPENT.start
        } else {
            mutated
        }
    }

    /// Drops, repeats or swaps items.
    pub(super) fn items<T: Clone>(&mut self, valid: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(valid);
        for mut mutation in self.mutations() {
            if items.is_empty() {
                break;
            }
            let [one, other] = [(); 2].map(|()| mutation.below(items.len()));
            match mutation.below(4) {
                0 => drop(items.remove(one)),
                1 => items.insert(other, items[one].clone()),
                2 => items.swap(one, other),
                _ => items.truncate(one),
            }
        }
        items
    }

    pub(super) fn bytes(&mut self, valid: impl Into<Vec<u8>>) -> Vec<u8> {
        let mut bytes = valid.into();
        self.mutations()
            .for_each(|mut mutation| Splice::new(&mut mutation).apply(&mut bytes));
        bytes
    }

    /// Appends a little-endian integer of `width` bytes.
    pub(super) fn put(&mut self, out: &mut Vec<u8>, width: usize, valid: u64) {
        out.put_uint_le(self.number(valid), width);
    }

    pub(super) fn put_words(&mut self, out: &mut Vec<u8>, valid: &[u64]) {
        valid.iter().for_each(|&word| self.put(out, 8, word));
    }

    pub(super) fn put_name(&mut self, out: &mut Vec<u8>, valid: &str) {
        let name = self.bytes(valid);
        self.put(out, 4, name.len() as u64);
        out.extend(name);
    }

    pub(super) fn put_list<T: Clone>(
        &mut self,
        out: &mut Vec<u8>,
        valid: impl IntoIterator<Item = T>,
        mut put: impl FnMut(&mut Self, &mut Vec<u8>, T),
    ) {
        let items = self.items(valid);
        self.put(out, 4, items.len() as u64);
        items.into_iter().for_each(|item| put(self, out, item));
    }

    pub(super) fn envelope(&mut self, magic: &[u8; 8], body: Vec<u8>) -> Vec<u8> {
        let mut out = magic.to_vec();
        let body = self.bytes(body);
        let version = if self.format == Format::One { 1 } else { 2 };
        self.put(&mut out, 4, version);
        self.put(&mut out, 4, body.len() as u64);
        out.extend(body);
        out.put_u32_le(crc32fast::hash(&out));
        out
    }
}

/// The salted checksum of `docs/formats.md`.
pub(super) fn salted(salt: u64, offset: usize, parts: &[&[u8]]) -> [u8; 4] {
    let initial = (salt ^ offset as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    let mut hasher = crc32fast::Hasher::new_with_initial(initial as u32);
    hasher.update(&parts.concat());
    hasher.finalize().to_le_bytes()
}
