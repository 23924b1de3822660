//! Sends a snapshot to a replica that the log no longer serves, as one stream of bytes.
//!
//! ```text
//! length of the manifest u32 | manifest | each segment that it lists, in its order
//! ```

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;

use super::Log;
use crate::attachments::Attachments;
use crate::disk::File;
use crate::manifest::Manifest;
use crate::segment::{FileHeader, FileKind, Lookup, Reader, Segment};
use crate::snapshot::Pinned;
use crate::{Attachment, Bytes, Error, FORMAT_VERSION, LogId, Positions, Result, Snapshot, Store};

const CHUNK_BYTES: u64 = 1 << 20;

fn stream_error(operation: &'static str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::replication(format_args!("cannot {operation} the snapshot: {cause}"))
}

fn decode_manifest(bytes: &[u8]) -> Result<Manifest> {
    match Manifest::decode(bytes, Path::new("the snapshot"))? {
        Some((manifest, _)) if manifest.wal.is_empty() && manifest.retained.is_empty() => {
            Ok(manifest)
        }
        _ => Err(Error::replication("the snapshot's manifest is damaged")),
    }
}

impl Snapshot {
    /// The attachments that had not been released when the snapshot was taken.
    pub fn attachments(&self) -> Result<Vec<Attachment>> {
        let attachments = decode_manifest(self.manifest())?.attachments;
        Ok(attachments.after(Default::default()).cloned().collect())
    }

    /// Writes the snapshot for [`Log::receive`].
    ///
    /// The receiver lacks the attachments that have been released here. So it gets `attachment`
    /// instead of all of them, as that of the snapshot's last commit. It should hold the whole state
    /// that the attachments through that commit add up to. Both then change in one atomic step.
    pub fn export(&self, attachment: Bytes, out: &mut impl Write) -> Result<()> {
        let failed = stream_error("send");
        let mut manifest = decode_manifest(self.manifest())?;
        manifest.attachments = Attachments::default();
        if !attachment.is_empty() {
            manifest.attachments.push(Attachment {
                commit: self.last().index,
                bytes: attachment,
            });
        }
        let bytes = manifest.encode();
        out.write_all(&(bytes.len() as u32).to_le_bytes())
            .map_err(&failed)?;
        out.write_all(&bytes).map_err(&failed)?;
        for (_, segment) in manifest.segments() {
            let file = self.open(segment.id, segment.bytes.end)?;
            let Some(mut file) = file.filter(|file| file.length == segment.bytes.end) else {
                let name = segment.id.file_name(FileKind::Records);
                return Err(Error::replication(format_args!(
                    "the segment {name} is short or missing"
                )));
            };
            io::copy(&mut file, out).map_err(&failed)?;
        }
        Ok(())
    }
}

/// A snapshot that is on this replica's disk and has been verified. Dropping it deletes its files.
pub struct ReceivedSnapshot {
    store: Store,
    manifest: Manifest,
    _pinned: Pinned,
}

impl Log {
    /// Stores what [`Snapshot::export`] has written, beside the store's contents, and verifies every
    /// live record. The store stays in use meanwhile. A crash or an error leaves nothing of it.
    pub fn receive(&self, input: &mut impl Read) -> Result<ReceivedSnapshot> {
        let store = &self.store;
        let length = read_exactly(input, 4)?.try_into().expect("four bytes");
        let mut manifest =
            decode_manifest(&read_exactly(input, u32::from_le_bytes(length).into())?)?;
        let pin = store
            .maintain(|maintenance, engine| maintenance.reserve_segments(engine, &mut manifest))?;
        let pinned = Pinned::new(store.engine.clone(), pin);
        let dir = &store.engine.layout.queues;
        for (id, lane) in manifest.lanes() {
            for segment in &lane.segments {
                let header = FileHeader {
                    id: segment.id,
                    salt: segment.salt,
                    lane: id,
                    queue_name: manifest.queues()[&id.queue].name.to_string(),
                };
                let name = segment.id.file_name(FileKind::Temporary);
                let file = store.lifecycle.while_open(|| dir.create_file(&name))?;
                self.receive_segment(input, &file, &header, segment)?;
                self.verify(&file, segment, &lane.live)?;
            }
        }
        Ok(ReceivedSnapshot {
            store: store.clone(),
            manifest,
            _pinned: pinned,
        })
    }

    /// The file gets new headers, since its id has changed.
    fn receive_segment(
        &self,
        input: &mut impl Read,
        file: &File,
        header: &FileHeader,
        segment: &Segment,
    ) -> Result<()> {
        let engine = &self.store.engine;
        let headers = header.encode(FORMAT_VERSION);
        if headers.len() as u64 != segment.bytes.start {
            return Err(Error::replication("the snapshot's manifest is damaged"));
        }
        read_exactly(input, segment.bytes.start)?;
        let free_bytes = engine.layout.root.free_bytes()?;
        let mut state = engine.state.lock();
        engine.update_usable_bytes(&mut state, free_bytes);
        engine.require_space(&mut state, segment.bytes.end)?;
        drop(state);
        file.write(0, &headers)?;
        for offset in segment.bytes.clone().step_by(CHUNK_BYTES as usize) {
            let length = CHUNK_BYTES.min(segment.bytes.end - offset);
            file.write(offset, &read_exactly(input, length)?)?;
            file.start_sync();
        }
        file.sync()
    }

    fn verify(&self, file: &File, segment: &Segment, live: &Positions) -> Result<()> {
        let dir = &self.store.engine.layout.queues;
        let mut reader = Reader::new(dir, file, segment, segment.record_bytes())?;
        for position in live.each(segment.positions.clone()) {
            if let Lookup::Lost { .. } = reader.record(position)? {
                return Err(Error::replication("a record of the snapshot is damaged"));
            }
        }
        Ok(())
    }
}

/// The length is untrusted, so memory is allocated as bytes arrive.
fn read_exactly(input: &mut impl Read, length: u64) -> Result<Vec<u8>> {
    let failed = stream_error("receive");
    let mut bytes = Vec::with_capacity(length.min(CHUNK_BYTES) as usize);
    if input
        .take(length)
        .read_to_end(&mut bytes)
        .map_err(&failed)? as u64
        != length
    {
        return Err(failed(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(bytes)
}

impl ReceivedSnapshot {
    /// The last commit that the snapshot includes.
    pub fn last(&self) -> LogId {
        self.manifest.applied
    }

    /// Brings the store to the snapshot's last commit, and blocks until that is applied.
    ///
    /// If the log holds that commit, it is only declared committed, and later entries stay. Otherwise
    /// all queues and the whole log are replaced, atomically, and transient queues are dropped.
    pub fn install(self) -> Result<()> {
        let last = self.last();
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        if last.index <= state.commits.applied()
            || state.commits.log().id_through(last.index) == last
        {
            state.commits.commit(last.index);
            engine.flush(&mut state)?;
            return engine.apply_committed(&mut state);
        }
        drop(state);
        self.store
            .maintain(|maintenance, engine| maintenance.install(engine, self.manifest))
    }
}

impl fmt::Debug for ReceivedSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReceivedSnapshot")
            .field(&self.last())
            .finish()
    }
}
