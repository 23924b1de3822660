//! Writes the fixture's log.

use std::ops::Range;

use super::fixture::{
    self, BLOCK_BYTES, FIRST_COMMIT, FIRST_SEQUENCE, Files, Format, LOG_FILE_BYTES, LOG_FILES,
    RETAINED_FILE, TERM, TRUNCATED_COMMIT,
};
use super::mutator::{Mutator, salted};

struct Commit {
    creates: &'static [u64],
    lanes: &'static [Change],
    drops: &'static [u64],
}

/// A queue and a lane, the positions that are appended to it, and those that are removed.
struct Change(u64, u16, Range<u64>, &'static [(u64, u64)]);

const fn changing(lanes: &'static [Change]) -> Commit {
    Commit {
        creates: &[],
        lanes,
        drops: &[],
    }
}

/// The groups of each file. An empty group is a sync marker.
const GROUPS: [&[&[Commit]]; 3] = [
    &[
        &[
            changing(&[Change(1, 0, 9..12, &[(3, 4)])]),
            Commit {
                creates: &[3],
                lanes: &[Change(1, 0, 12..13, &[]), Change(3, 0, 0..2, &[])],
                drops: &[2],
            },
        ],
        &[changing(&[Change(1, 0, 13..13, &[(10, 11), (7, 8)])])],
    ],
    &[
        &[changing(&[
            Change(3, 0, 2..2, &[(0, 1)]),
            Change(1, 8, 70_002..70_004, &[]),
        ])],
        &[],
    ],
    &[],
];

/// A commit that can follow those of `GROUPS`.
const NEXT: Commit = Commit {
    creates: &[4],
    lanes: &[Change(1, 0, 13..15, &[(1, 2)]), Change(4, 0, 0..1, &[])],
    drops: &[3],
};

pub(super) fn write(mutator: &mut Mutator<'_>) -> Files {
    let is_replica = mutator.format == Format::Replica;
    let mut groups = GROUPS.map(|file| Vec::from_iter(file.iter().copied().map(Vec::from_iter)));
    let mut files = Files::new();
    if is_replica {
        groups[0][1].push(&NEXT);
        groups[2].push(vec![&NEXT]);
        let retained = vec![vec![&NEXT]];
        files.push(file(
            mutator,
            RETAINED_FILE,
            retained,
            &mut (FIRST_COMMIT - 1),
        ));
    }
    let mut next = FIRST_COMMIT;
    for (id, groups) in LOG_FILES.into_iter().zip(groups) {
        files.push(file(mutator, id, groups, &mut next));
        if is_replica && id == LOG_FILES[0] {
            next = TRUNCATED_COMMIT;
        }
    }
    mutator.items(files)
}

/// The next commit, as a leader sends it.
pub(super) fn batch(mutator: &mut Mutator<'_>) -> Vec<u8> {
    let (changes, payloads) = encode(mutator, &NEXT, TRUNCATED_COMMIT + 1);
    let mut length = Vec::new();
    mutator.put(&mut length, 4, changes.len() as u64);
    [length, changes, payloads].concat()
}

fn file(
    mutator: &mut Mutator<'_>,
    id: u64,
    groups: Vec<Vec<&Commit>>,
    next: &mut u64,
) -> (String, Vec<u8>) {
    let mut label = Vec::new();
    mutator.put(&mut label, 8, id);
    let mut file = mutator.envelope(b"mq-walog", label);
    for commits in mutator.items(groups) {
        pad(&mut file, 0);
        let salt = mutator.number(fixture::salt(id));
        let group = group(mutator, commits, next, salt, file.len());
        file.extend(mutator.bytes(group));
    }
    pad(&mut file, LOG_FILE_BYTES);
    (
        format!("wal/{:016x}.wal", mutator.number(id)),
        mutator.bytes(file),
    )
}

fn pad(file: &mut Vec<u8>, least_bytes: usize) {
    let length = file.len().next_multiple_of(BLOCK_BYTES).max(least_bytes);
    file.extend_from_slice(&vec![0; length - file.len()]);
}

fn group(
    mutator: &mut Mutator<'_>,
    commits: Vec<&Commit>,
    next: &mut u64,
    salt: u64,
    offset: usize,
) -> Vec<u8> {
    // A mutation here renumbers all that follows. The other mutations change one field each.
    *next = mutator.number(*next);
    let mut header = salt.to_le_bytes().to_vec();
    let mut frames = Vec::new();
    mutator.put_words(&mut header, &[*next, next.wrapping_sub(1)]);
    if mutator.format != Format::One {
        mutator.put(&mut header, 8, next.wrapping_sub(1));
    }
    // The length and the checksum end the header.
    let frames_start = offset + header.len() + 8;
    for commit in mutator.items(commits) {
        let (changes, payloads) = encode(mutator, commit, *next);
        let mut fields = Vec::new();
        mutator.put(&mut fields, 8, *next);
        let mut padding = Vec::new();
        if mutator.format != Format::One {
            padding = mutator.bytes([0; 5]);
            mutator.put(&mut fields, 8, TERM);
            mutator.put(&mut fields, 4, padding.len() as u64);
        }
        mutator.put(&mut fields, 4, changes.len() as u64);
        mutator.put(&mut fields, 4, payloads.len() as u64);
        let place = frames_start + frames.len();
        let checksum = salted(salt, place, &[&fields, &changes, &payloads]);
        frames.extend([&fields[..], &checksum, &changes, &padding, &payloads].concat());
        *next = next.wrapping_add(1);
    }
    mutator.put(&mut header, 4, frames.len() as u64);
    [&header[..], &salted(salt, offset, &[&header]), &frames].concat()
}

/// Its changes and its payloads.
fn encode(mutator: &mut Mutator<'_>, commit: &Commit, number: u64) -> (Vec<u8>, Vec<u8>) {
    let (mut out, mut payloads) = (Vec::new(), Vec::new());
    mutator.put(&mut out, 8, FIRST_SEQUENCE + number % 100 * 10);
    mutator.put_list(&mut out, commit.creates, |mutator, out, &queue| {
        mutator.put(out, 8, queue);
        mutator.put_name(out, &fixture::queue_name(queue));
    });
    mutator.put_list(
        &mut out,
        commit.lanes,
        |mutator, out, Change(queue, lane, appends, removals)| {
            mutator.put(out, 8, *queue);
            mutator.put(out, 2, (*lane).into());
            mutator.put(out, 8, appends.start);
            mutator.put_list(out, appends.clone(), |mutator, out, position| {
                let payload = fixture::payload(position);
                for field in [
                    position - appends.start,
                    payloads.len() as u64,
                    payload.len() as u64,
                ] {
                    mutator.put(out, 4, field);
                }
                payloads.extend(payload);
            });
            mutator.put_list(out, *removals, |mutator, out, &(start, end)| {
                mutator.put_words(out, &[start, end])
            });
            for mark_or_tally in [appends.start, appends.end] {
                mutator.put_list(out, [mark_or_tally], |mutator, out, word| {
                    mutator.put(out, 8, word)
                });
            }
            mutator.put_list(out, [appends], |mutator, out, counted| {
                mutator.put_words(out, &[counted.start, counted.end]);
                mutator.put(out, 4, 3);
            });
        },
    );
    mutator.put_list(&mut out, commit.drops, |mutator, out, &queue| {
        mutator.put(out, 8, queue)
    });
    if mutator.format != Format::One && !commit.creates.is_empty() {
        out.extend(mutator.bytes("attachment"));
    }
    (mutator.bytes(out), mutator.bytes(payloads))
}
