//! Writes the specimen's queue files and their summaries.

use std::ops::Range;

use bytes::BufMut;

use super::dials::{Dials, salted};
use super::specimen::{self, Files, LANES, Lane};

const HEADER_BYTES: u64 = 29;
const SUMMARY_STRIDE_BYTES: u64 = 64 << 10;

pub(super) fn write(dials: &mut Dials<'_>) -> Files {
    let mut files = Files::new();
    for lane in &LANES {
        for (id, positions) in lane.files {
            let (mut file, name) = (labels(dials, lane, *id), dials.number(*id));
            let mut landmarks = Vec::new();
            for position in dials.misleading(|dials| dials.items(positions.clone())) {
                if file.len() as u64 >= SUMMARY_STRIDE_BYTES {
                    landmarks.push([position, file.len() as u64]);
                }
                put_record(dials, &mut file, lane, *id, position);
            }
            let extension = ["seg", "tmp", "sum"][dials.number(0) as usize % 3];
            files.push((format!("queues/{name:016x}.{extension}"), dials.bytes(file)));
            if !landmarks.is_empty() {
                let summary = dials.misleading(|dials| summary(dials, *id, landmarks));
                files.push((format!("queues/{name:016x}.sum"), dials.bytes(summary)));
            }
        }
    }
    dials.items(files)
}

/// Where a sound file's records lie.
pub(super) fn extent(lane: &Lane, id: u64, positions: &Range<u64>) -> Range<u64> {
    let start = labels(&mut Dials::default(), lane, id).len() as u64;
    start..start + record_bytes(positions.clone())
}

pub(super) fn record_bytes(positions: impl Iterator<Item = u64>) -> u64 {
    positions
        .map(|position| HEADER_BYTES + specimen::payload(position).len() as u64)
        .sum()
}

fn labels(dials: &mut Dials<'_>, lane: &Lane, id: u64) -> Vec<u8> {
    let mut body = Vec::new();
    dials.put_words(&mut body, &[id, specimen::salt(id), lane.queue]);
    dials.put(&mut body, 2, lane.number.into());
    dials.put_name(&mut body, &specimen::queue_name(lane.queue));
    let label = dials.envelope(b"mq-queue", body);
    [dials.bytes(&label[..]), dials.bytes(label)].concat()
}

fn put_record(dials: &mut Dials<'_>, file: &mut Vec<u8>, lane: &Lane, id: u64, position: u64) {
    let (payload, mut header) = (dials.bytes(specimen::payload(position)), Vec::new());
    dials.put(&mut header, 4, payload.len() as u64);
    dials.misleading(|dials| dials.put(&mut header, 8, position));
    dials.put(&mut header, 8, position);
    dials.put(&mut header, 4, crc32fast::hash(&payload).into());
    header.extend(salted(specimen::salt(id), file.len(), &[&header]));
    dials.put(
        &mut header,
        1,
        if lane.flipped.contains(&position) {
            0x5A
        } else {
            0xA5
        },
    );
    file.extend_from_slice(&[header, payload].concat());
}

fn summary(dials: &mut Dials<'_>, id: u64, landmarks: Vec<[u64; 2]>) -> Vec<u8> {
    /// In bincode's variable-length integers, eight bytes follow this one.
    const WIDE: u8 = 253;
    let (landmarks, mut body) = (dials.items(landmarks), Vec::new());
    for &word in [
        &[specimen::salt(id), landmarks.len() as u64],
        landmarks.as_flattened(),
    ]
    .concat()
    .iter()
    {
        body.put_u8(WIDE);
        dials.put(&mut body, 8, word);
    }
    dials.envelope(b"mq-summa", body)
}
