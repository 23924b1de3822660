//! Writes the specimen's manifest.

use roaring::RoaringTreemap;

use super::dials::Dials;
use super::segment;
use super::specimen::{
    self, BLOCK_BYTES, FIRST_COMMIT, FIRST_SEQUENCE, Files, GARBAGE_FILE, LANES, LOG_FILE_BYTES,
    LOG_FILES, Lane, QUEUES,
};

pub(super) fn write(dials: &mut Dials<'_>) -> Files {
    let mut body = Vec::new();
    let (generation, next_queue, next_file) = (7, QUEUES[1] + 1, GARBAGE_FILE + 1);
    dials.put_words(
        &mut body,
        &[
            generation,
            FIRST_COMMIT,
            FIRST_COMMIT - 1,
            next_queue,
            FIRST_SEQUENCE,
            next_file,
        ],
    );
    dials.put_list(&mut body, LOG_FILES, |dials, out, file| {
        let (start, end) = (BLOCK_BYTES as u64, LOG_FILE_BYTES as u64);
        dials.put_words(out, &[file, specimen::salt(file), start, end, end]);
    });
    dials.put_list(&mut body, [GARBAGE_FILE], |dials, out, id| {
        dials.put(out, 8, id)
    });
    dials.put_list(&mut body, QUEUES, |dials, out, queue| {
        dials.put(out, 8, queue);
        dials.put_name(out, &specimen::queue_name(queue));
        dials.put_list(
            out,
            LANES.iter().filter(|lane| lane.queue == queue),
            put_lane,
        );
    });
    let file = dials.envelope(b"mq-manif", body);
    let copies = [0, 1].map(|copy| (format!("manifest.{copy}"), dials.bytes(&file[..])));
    dials.items(copies)
}

fn put_lane(dials: &mut Dials<'_>, out: &mut Vec<u8>, lane: &Lane) {
    let all_but = |absent: &[u64]| -> Vec<u64> {
        let stored = lane
            .files
            .iter()
            .flat_map(|(_, positions)| positions.clone());
        stored
            .filter(|position| !absent.contains(position))
            .collect()
    };
    let (live, end) = (
        all_but(lane.removed),
        lane.files[lane.files.len() - 1].1.end,
    );
    dials.put(out, 2, lane.number.into());
    dials.put_words(out, &[end, live[0] + 1, live.len() as u64]);
    dials.put_list(out, [(2, &live[..1])], |dials, out, (count, set)| {
        dials.put(out, 4, count);
        put_set(dials, out, set);
    });
    put_set(dials, out, &live);
    put_set(dials, out, &all_but(lane.flipped));
    dials.put_list(out, lane.files, |dials, out, (id, positions)| {
        let bytes = segment::extent(lane, *id, positions);
        let dead = segment::record_bytes(positions.clone().filter(|at| lane.flipped.contains(at)));
        let (first, end) = (positions.start, positions.end);
        dials.put_words(
            out,
            &[
                *id,
                specimen::salt(*id),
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

fn put_set(dials: &mut Dials<'_>, out: &mut Vec<u8>, set: &[u64]) {
    let newest = set
        .chunk_by(|one, next| one + 1 == *next)
        .last()
        .expect("no set is empty");
    dials.put_words(out, &[newest[0], newest[0] + newest.len() as u64]);
    let older = set[..set.len() - newest.len()]
        .iter()
        .map(|&position| dials.number(position));
    let (older, mut bitmap) = (RoaringTreemap::from_iter(older), Vec::new());
    older
        .serialize_into(&mut bitmap)
        .expect("a vector takes every write");
    out.extend(dials.bytes(bitmap));
}
