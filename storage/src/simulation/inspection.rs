//! Compares a store, and its files, with the model.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use bytes::Buf;

use super::disk::{SimulatedDisk, kind_of};
use super::model::{History, Model};
pub(super) use super::rig::STORE_DIR;
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::segment::{FLAG_DEAD, FLAG_OFFSET, FileKind, RECORD_HEADER_BYTES, Segment};
use crate::{Budget, CommitNumber, Damage, Error, LaneId, Options, Position, Record, Store};

/// A record in a segment, found without the engine's reader.
pub(super) struct Stored {
    pub lane: LaneId,
    pub position: Position,
    pub path: String,
    pub bytes: Range<usize>,
    flagged_dead: bool,
}

fn segments(manifest: &Manifest) -> impl Iterator<Item = (LaneId, String, &Segment)> {
    manifest.segments().map(|(lane, segment)| {
        let name = segment.id.file_name(FileKind::Records);
        (lane, format!("{STORE_DIR}/queues/{name}"), segment)
    })
}

pub(super) fn load_manifest(options: &Options) -> Manifest {
    let layout = Layout::new(Path::new(STORE_DIR), options).unwrap();
    Manifest::load(&layout).unwrap().unwrap().0
}

pub(super) fn stored_records(manifest: &Manifest, disk: &SimulatedDisk) -> Vec<Stored> {
    let machine = disk.machine();
    let mut found = Vec::new();
    let files: BTreeMap<_, _> = machine.media.files().collect();
    for (lane, path, segment) in segments(manifest) {
        let file = files[&path[..]];
        let mut offset = segment.bytes.start as usize;
        while offset < segment.bytes.end as usize {
            let mut header = &file[offset..];
            let end = offset + RECORD_HEADER_BYTES + header.get_u32_le() as usize;
            found.push(Stored {
                lane,
                position: Position(header.get_u64_le()),
                path: path.clone(),
                bytes: offset..end,
                flagged_dead: file[offset + FLAG_OFFSET] == FLAG_DEAD,
            });
            offset = end;
        }
    }
    found
}

/// Asserts that the WAL files and segments on disk are exactly those that the manifest names.
pub(super) fn check_files(manifest: &Manifest, disk: &SimulatedDisk, kinds: &[&str]) {
    let wal = manifest
        .wal_files()
        .map(|file| format!("{STORE_DIR}/wal/{}", file.file_name()));
    let named = segments(manifest).map(|(_, path, _)| path).chain(wal);
    let named: BTreeSet<_> = named
        .filter(|path| kinds.contains(&kind_of(path)))
        .collect();
    let machine = disk.machine();
    let present = machine.media.files().map(|(path, _)| path);
    let present = present.filter(|path| kinds.contains(&kind_of(path)));
    let is_known_index =
        |path: &&str| kind_of(path) == ".sum" && named.contains(&path.replace(".sum", ".seg"));
    let present: BTreeSet<_> = present
        .filter(|path| !is_known_index(path))
        .map(str::to_owned)
        .collect();
    assert_eq!(present, named, "the files differ from the manifest");
}

/// Asserts that the flags alone identify the live records. Bytes beyond a segment's length in the
/// manifest were left by an unfinished checkpoint, and are ignored.
pub(super) fn check_flags(options: &Options, disk: &SimulatedDisk, model: &Model) {
    let manifest = load_manifest(options);
    check_files(&manifest, disk, &[".seg"]);
    let mut live = 0;
    for Stored {
        lane,
        position,
        path,
        flagged_dead,
        ..
    } in stored_records(&manifest, disk)
    {
        assert_ne!(
            flagged_dead,
            model.is_live(lane, position),
            "the flag of {position} in {path} is false"
        );
        live += usize::from(!flagged_dead);
    }
    let durable = model.lanes.iter().filter(|(id, _)| id.queue.is_durable());
    assert_eq!(live, durable.map(|(_, lane)| lane.records.len()).sum());
}

/// Compares the queue and lane metadata of a newly opened store with the model.
pub(super) fn check_status(store: &Store, history: &History) {
    let model = &history.visible;
    let submitted = &history.submitted;
    let queues = store.queues();
    let names: BTreeMap<_, _> = queues
        .iter()
        .map(|queue| (queue.id, queue.name.clone()))
        .collect();
    assert!(
        names == model.names,
        "found {:?}, not {:?}",
        names.keys(),
        model.names.keys()
    );
    assert_eq!(store.next_queue_id().number(), submitted.next_queue);
    let attachments = store.attachments(CommitNumber(0)).into_iter();
    let expected = model
        .attachments
        .range(store.last_released_attachment().next()..);
    assert!(
        attachments
            .map(|one| (one.commit, one.bytes))
            .eq(expected.map(|(commit, bytes)| (*commit, bytes.clone()))),
        "the attachments differ"
    );
    let newest: BTreeMap<_, _> = submitted
        .names
        .iter()
        .map(|(id, name)| (name, *id))
        .collect();
    for (name, id) in newest {
        assert_eq!(
            store.queue(name).unwrap().lane().queue,
            id,
            "a name leads elsewhere"
        );
    }

    let next_sequence = store.engine.state.lock().index.next_sequence();
    let unused = Default::default();
    for status in queues.iter().flat_map(|queue| &queue.lanes) {
        let lane = model.lanes.get(&status.lane).unwrap_or(&unused);
        let live = status.live.each(Position::MIN..Position::MAX);
        assert!(
            live.eq(lane.records.keys().copied()),
            "{status:?} should hold {:?}",
            lane.records.keys()
        );
        assert_eq!(
            (status.end, status.tally),
            (lane.end, lane.counter),
            "{status:?}"
        );
        for position in (0..lane.end.0 + 2).map(Position) {
            let expected = lane.attempts.get(&position).copied().unwrap_or(0);
            assert_eq!(status.attempts.get(position), expected, "{status:?}");
        }
        let is_stale = match submitted.lanes.get(&status.lane) {
            Some(lane) => lane.has_stale_mark,
            // A commit that is held drops the queue.
            None => status.delivery_mark != lane.mark && lane.mark > lane.end,
        };
        assert_eq!(
            status.delivery_mark,
            if is_stale {
                lane.mark.min(lane.end)
            } else {
                lane.mark
            },
            "{status:?}"
        );
        assert!(
            lane.records
                .values()
                .all(|record| record.sequence < next_sequence)
        );
    }
}

pub(super) fn check_records<'a>(
    lane: LaneId,
    read: &[Record],
    expected: impl IntoIterator<Item = &'a Record>,
) {
    let expected: Vec<_> = expected.into_iter().collect();
    assert!(
        read.iter().eq(expected.iter().copied()),
        "{lane:?} gave wrong records at {:?}, for {:?}",
        Vec::from_iter(read.iter().map(|record| record.position.0)),
        Vec::from_iter(expected.iter().map(|record| record.position.0)),
    );
}

/// Reads every lane. Each record of the model must come back intact, or be named in one of the
/// returned reports.
pub(super) fn read_back(store: &Store, model: &Model) -> Vec<Damage> {
    let mut reports = Vec::new();
    for (&id, lane) in &model.lanes {
        let mut read = Vec::<Record>::new();
        let mut expected = lane.records.clone();
        loop {
            let from = read.last().map_or(Position::MIN, |last| last.position + 1);
            match store.read(id, from, Budget::records(50)) {
                Ok(records) if records.is_empty() => break,
                Ok(records) => read.extend(records),
                Err(Error::Damaged(damage)) => {
                    let lost = expected
                        .extract_if(damage.positions.clone(), |_, _| true)
                        .count();
                    assert!(lost > 0, "reported twice, or for nothing: {damage}");
                    assert_eq!((damage.lane, damage.records), (id, lost as u64));
                    reports.push(*damage);
                }
                Err(error) => panic!("cannot read {id:?}: {error}"),
            }
        }
        check_records(id, &read, expected.values());
    }
    reports
}
