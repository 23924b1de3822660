//! Writes the fixture's manifest and vote.

use roaring::RoaringTreemap;

use super::fixture::{
    self, BLOCK_BYTES, FIRST_COMMIT, FIRST_SEQUENCE, Files, Format, GARBAGE_FILE, LANES,
    LOG_FILE_BYTES, LOG_FILES, Lane, QUEUES, RETAINED_FILE, TERM, TRUNCATED_COMMIT,
};
use super::mutator::Mutator;
use super::segment;

/// What one edit of the manifest changes.
struct Edit<'a> {
    queues: &'a [u64],
    dropped: &'a [u64],
    /// The last commit whose attachment is released.
    released: u64,
    /// The commits whose attachments it adds.
    attached: &'a [u64],
}

const FORMAT_1: Edit = Edit {
    queues: &QUEUES,
    dropped: &[],
    released: 0,
    attached: &[],
};

const EDITS: [Edit; 2] = [
    Edit {
        queues: &[0, QUEUES[0]],
        dropped: &[],
        released: 0,
        attached: &[4, 6],
    },
    Edit {
        queues: &[QUEUES[1]],
        dropped: &[0],
        released: 4,
        attached: &[8],
    },
];

pub(super) fn write(mutator: &mut Mutator<'_>) -> Files {
    let manifest = encode(mutator, &LOG_FILES);
    let mut files = copies(mutator, "manifest", &manifest);
    if mutator.format == Format::Replica {
        let mut body = Vec::new();
        mutator.put(&mut body, 8, TERM);
        mutator.put(&mut body, 1, 0);
        body.extend(b"candidate");
        let vote = mutator.envelope(b"mq-votes", body);
        files.extend(copies(mutator, "vote", &vote));
    }
    files
}

fn copies(mutator: &mut Mutator<'_>, name: &str, file: &[u8]) -> Files {
    let copies = [0, 1].map(|copy| (format!("{name}.{copy}"), mutator.bytes(file)));
    mutator.items(copies)
}

pub(super) fn encode(mutator: &mut Mutator<'_>, log_files: &[u64]) -> Vec<u8> {
    let edits = if mutator.format == Format::One {
        vec![&FORMAT_1]
    } else {
        mutator.items(&EDITS)
    };
    let mut body = Vec::new();
    for edit in edits {
        put_edit(mutator, &mut body, edit, log_files);
    }
    mutator.envelope(b"mq-manif", body)
}

fn put_edit(mutator: &mut Mutator<'_>, out: &mut Vec<u8>, edit: &Edit, log_files: &[u64]) {
    let is_replica = mutator.format == Format::Replica;
    let generation = 7;
    let applied = FIRST_COMMIT - 1;
    let next_queue = QUEUES[1] + 1;
    let next_file = GARBAGE_FILE + 1;
    let (start, end) = (BLOCK_BYTES as u64, LOG_FILE_BYTES as u64);
    mutator.put_words(
        out,
        &[
            generation,
            FIRST_COMMIT,
            applied,
            next_queue,
            FIRST_SEQUENCE,
            next_file,
        ],
    );
    mutator.put_list(out, log_files, |mutator, out, &file| {
        mutator.put_words(out, &[file, fixture::salt(file), start, end, end]);
        if mutator.format != Format::One {
            let is_truncated = is_replica && file == LOG_FILES[0];
            mutator.put(out, 8, if is_truncated { TRUNCATED_COMMIT } else { 0 });
        }
    });
    mutator.put_list(out, [GARBAGE_FILE], |mutator, out, id| {
        mutator.put(out, 8, id)
    });
    mutator.put_list(out, edit.queues, |mutator, out, &queue| {
        mutator.put(out, 8, queue);
        mutator.put_name(out, &fixture::queue_name(queue));
        mutator.put_list(
            out,
            LANES.iter().filter(|lane| lane.queue == queue),
            put_lane,
        );
    });
    if mutator.format == Format::One {
        return;
    }
    mutator.put_list(out, edit.dropped, |mutator, out, &queue| {
        mutator.put(out, 8, queue)
    });
    mutator.put_words(out, &[TERM, applied, TERM, edit.released]);
    mutator.put(out, 1, is_replica.into());
    let retained = is_replica.then_some(RETAINED_FILE);
    mutator.put_list(out, retained, |mutator, out, file| {
        mutator.put_words(out, &[applied, TERM, file, fixture::salt(file), start, end]);
    });
    mutator.put_list(out, edit.attached, |mutator, out, &commit| {
        mutator.put(out, 8, commit);
        mutator.put_name(out, "attachment");
    });
}

fn put_lane(mutator: &mut Mutator<'_>, out: &mut Vec<u8>, lane: &Lane) {
    let all_but = |absent: &[u64]| -> Vec<u64> {
        let stored = lane
            .files
            .iter()
            .flat_map(|(_, positions)| positions.clone());
        stored
            .filter(|position| !absent.contains(position))
            .collect()
    };
    let live = all_but(lane.removed);
    let end = lane.files[lane.files.len() - 1].1.end;
    mutator.put(out, 2, lane.number.into());
    mutator.put_words(out, &[end, live[0] + 1, live.len() as u64]);
    mutator.put_list(out, [(2, &live[..1])], |mutator, out, (count, set)| {
        mutator.put(out, 4, count);
        put_set(mutator, out, set);
    });
    put_set(mutator, out, &live);
    put_set(mutator, out, &all_but(lane.flipped));
    mutator.put_list(out, lane.files, |mutator, out, (id, positions)| {
        let bytes = segment::extent(lane, *id, positions);
        let dead = segment::record_bytes(positions.clone().filter(|at| lane.flipped.contains(at)));
        let (first, end) = (positions.start, positions.end);
        mutator.put_words(
            out,
            &[
                *id,
                fixture::salt(*id),
                first,
                end,
                end - first,
                bytes.start,
                bytes.end,
                dead,
            ],
        );
    });
}

fn put_set(mutator: &mut Mutator<'_>, out: &mut Vec<u8>, set: &[u64]) {
    let newest = set
        .chunk_by(|one, next| one + 1 == *next)
        .last()
        .expect("no set is empty");
    mutator.put_words(out, &[newest[0], newest[0] + newest.len() as u64]);
    let older = set[..set.len() - newest.len()]
        .iter()
        .map(|&position| mutator.number(position));
    let older = RoaringTreemap::from_iter(older);
    let mut bitmap = Vec::new();
    older
        .serialize_into(&mut bitmap)
        .expect("a vector takes every write");
    out.extend(mutator.bytes(bitmap));
}
