//! The store's files, and what a replica gets from its leader. Each target changes one kind, under
//! valid checksums, and leaves the others valid.

mod fixture;
mod harness;
mod log;
mod manifest;
mod mutator;
mod replica;
mod segment;

use crate::allocation;
use crate::input::Input;
use fixture::{FORMATS, Files, Format};
use mutator::Mutator;

/// The files are a quarter of a megabyte, and the simulated disk keeps several copies.
const MAX_MEMORY_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Log,
    Segment,
    Manifest,
}

/// Fuzzes the WAL's file headers, groups, frames and commits, through a replay and a salvage.
pub fn wal(input: &[u8]) {
    run(Kind::Log, input);
}

/// Fuzzes the segments' headers, records and summaries, through reads, rewrites and the offline
/// scan.
pub fn segment(input: &[u8]) {
    run(Kind::Segment, input);
}

/// Fuzzes the manifest, and all the code that trusts it.
pub fn manifest(input: &[u8]) {
    run(Kind::Manifest, input);
}

/// Fuzzes the encoding of a batch, through a replica that appends and commits it.
pub fn batch(input: &[u8]) {
    let batch = log::batch(&mut Mutator::new(Format::Two, input, log::batch));
    let (files, _) = files(Kind::Log, Format::Two, 0, &[]);
    allocation::within(MAX_MEMORY_BYTES, || replica::append(&files, batch));
}

/// Fuzzes an exported snapshot, through a replica that receives and installs it.
pub fn snapshot(input: &[u8]) {
    let snapshot = export(&mut Mutator::new(Format::Two, input, export));
    allocation::within(MAX_MEMORY_BYTES, || replica::install(&snapshot));
}

fn export(mutator: &mut Mutator<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let manifest = manifest::encode(mutator, &[]);
    mutator.put(&mut out, 4, manifest.len() as u64);
    out.extend(manifest);
    let files = segment::write(mutator).into_iter();
    let segments = files.filter(|(name, _)| name.ends_with(".seg"));
    out.extend(segments.flat_map(|(_, bytes)| bytes));
    out
}

/// The first byte chooses the format. The second says whether the manifest is missing and the store
/// stopped cleanly. The other bytes are mutations.
fn run(fuzzed: Kind, input: &[u8]) {
    let mut input = Input(input);
    let format = input.pick(&FORMATS);
    let state = input.byte();
    let (files, is_truthful) = files(fuzzed, format, state, input.0);
    allocation::within(MAX_MEMORY_BYTES, || harness::run(&files, is_truthful));
}

/// Returns the files, and whether they state the location of each record correctly.
fn files(fuzzed: Kind, format: Format, state: u8, mutations: &[u8]) -> (Files, bool) {
    let mut is_truthful = true;
    let mut write = |kind, write: fn(&mut Mutator<'_>) -> Files| {
        let mutations = if kind == fuzzed { mutations } else { &[] };
        let mut mutator = Mutator::new(format, mutations, write);
        let files = write(&mut mutator);
        is_truthful &= !mutator.misleads();
        files
    };
    let mut files = write(Kind::Log, log::write);
    files.extend(write(Kind::Segment, segment::write));
    files.extend(write(Kind::Manifest, manifest::write));
    if state % 4 == 3 && fuzzed != Kind::Manifest {
        files.retain(|(name, _)| !name.starts_with("manifest"));
    }
    if state / 4 % 4 == 3 {
        files.push(("stopped".to_owned(), Vec::new()));
    }
    (files, is_truthful)
}

#[cfg(test)]
mod tests {
    use mq_storage::simulation::Rig;

    use super::*;

    #[test]
    fn files_written_from_the_documented_format_make_a_healthy_store() {
        FORMATS.into_iter().for_each(assert_healthy);
    }

    fn assert_healthy(format: Format) {
        let rig = Rig::with_files(&files(Kind::Log, format, 0, &[]).0);
        let closed = rig.lock().unwrap();
        let checked = closed.check(&()).unwrap();
        assert!(checked.findings().is_empty(), "{format:?}: {checked:?}");
        assert_eq!(checked.uncommitted(), u64::from(format == Format::Replica));
        let attached = checked.attachments().iter().map(|one| one.commit.get());
        let expected: &[u64] = if format == Format::One {
            &[]
        } else {
            &[6, 8, 11]
        };
        assert_eq!(Vec::from_iter(attached), expected);

        let (records, damaged) = harness::reopen(&rig).unwrap();
        let places = records.iter().map(|((lane, position), payload)| {
            assert_eq!(*payload, fixture::payload(position.0));
            (lane.queue.number(), lane.number, position.0)
        });
        let first = [1, 4, 5, 8, 9, 11, 12].map(|position| (1, 0, position));
        let second = (70_000..70_004).map(|position| (1, 8, position));
        let expected = first.into_iter().chain(second).chain([(3, 0, 1)]);
        assert_eq!(
            (Vec::from_iter(places), damaged),
            (Vec::from_iter(expected), 0)
        );
    }
}
