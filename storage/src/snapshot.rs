//! Snapshots: a consistent copy of a running store, as a set of files that open as a store
//! anywhere.
//!
//! A snapshot is a full checkpoint. It consists of that checkpoint's manifest with an empty WAL,
//! and of the segments that the manifest names, which are pinned.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::maintenance::{Pin, Scope};
use crate::manifest::FILE_NAMES;
use crate::segment::{FileKind, SegmentId};
use crate::{Bytes, LogId, Result, Store};

/// The durable queues of a store as of one commit; see [`Store::snapshot`].
pub struct Snapshot {
    pinned: Pinned,
    last: LogId,
    manifest: Vec<u8>,
    /// Each segment, with its length in the manifest.
    segments: Vec<(SegmentId, u64)>,
}

/// A pin whose end wakes maintenance to unlink the segments that it held, even if the store is idle.
pub(crate) struct Pinned {
    engine: Arc<Engine>,
    pin: Option<Pin>,
}

impl Pinned {
    pub(crate) fn new(engine: Arc<Engine>, pin: Pin) -> Self {
        let pin = Some(pin);
        Self { engine, pin }
    }
}

/// One file of a [`Snapshot`]. Reading it fails once the store is closed.
pub struct SnapshotFile<'a> {
    /// The file's path within the copy's directory, with `/` as the separator.
    pub path: String,
    /// The file's length in bytes.
    pub length: u64,
    source: Source<'a>,
}

enum Source<'a> {
    Memory(&'a [u8]),
    Disk {
        engine: &'a Engine,
        file: File,
        offset: u64,
    },
}

impl Store {
    /// Takes a snapshot that includes every commit submitted so far. It never includes only part of
    /// a commit. The snapshot of a [replicated](crate::replication) store includes those that are
    /// applied, and opens as a store that is not replicated.
    ///
    /// Reads and commits continue while the snapshot exists. But the disk space of its records is
    /// not reclaimed until it is dropped, even by [`compact`](Self::compact). A snapshot does not
    /// keep the store open.
    ///
    /// # Errors
    ///
    /// If the disk has no space for a [`checkpoint`](Self::checkpoint).
    pub fn snapshot(&self) -> Result<Snapshot> {
        // This leaves little for the checkpoint below, which is not sliced.
        self.checkpoint()?;
        self.maintain(|maintenance, engine| {
            maintenance.checkpoint(engine, Scope::all_durable())?;
            let pinned = Pinned::new(self.engine.clone(), maintenance.pin());
            let manifest = maintenance.snapshot_manifest();
            let segments = maintenance.manifest().segments();
            let durable = segments.filter(|(lane, _)| lane.queue.is_durable());
            Ok(Snapshot {
                pinned,
                last: maintenance.manifest().applied,
                manifest,
                segments: durable
                    .map(|(_, segment)| (segment.id, segment.bytes.end))
                    .collect(),
            })
        })
    }
}

impl Snapshot {
    /// The last commit that the snapshot includes.
    pub fn last(&self) -> LogId {
        self.last
    }

    pub(crate) fn manifest(&self) -> &[u8] {
        &self.manifest
    }

    /// Opens the files one at a time. The manifests come last, so that an incomplete copy does not
    /// open as a store.
    ///
    /// Damage is copied unchanged: a segment that is short or missing here is also short or missing
    /// in the copy.
    pub fn files(&self) -> impl Iterator<Item = Result<SnapshotFile<'_>>> {
        let segments = self.segments.iter();
        let segments = segments.filter_map(|&(id, length)| self.open(id, length).transpose());
        let manifests = FILE_NAMES.map(|name| {
            Ok(SnapshotFile {
                path: name.to_owned(),
                length: self.manifest.len() as u64,
                source: Source::Memory(&self.manifest),
            })
        });
        segments.chain(manifests)
    }

    /// Reads a part of a segment; `None` if its file lacks that part.
    pub(crate) fn read(&self, id: SegmentId, bytes: Range<u64>) -> Result<Option<Bytes>> {
        let engine = &*self.pinned.engine;
        let length = (bytes.end - bytes.start) as usize;
        let file = engine
            .layout
            .queues
            .open(&id.file_name(FileKind::Records), Access::Read)?;
        let read = file
            .map(|file| file.read(bytes.start, length))
            .transpose()?;
        check_pinned(engine)?;
        Ok(read.filter(|read| read.len() == length).map(Bytes::from))
    }

    fn open(&self, id: SegmentId, length: u64) -> Result<Option<SnapshotFile<'_>>> {
        let engine = &*self.pinned.engine;
        let name = id.file_name(FileKind::Records);
        let Some(file) = engine.layout.queues.open(&name, Access::Read)? else {
            return check_pinned(engine).map(|()| None);
        };
        Ok(Some(SnapshotFile {
            path: format!("queues/{name}"),
            length: length.min(file.length()?),
            source: Source::Disk {
                engine,
                file,
                offset: 0,
            },
        }))
    }
}

/// Fails if the pins may have been revoked, which closing the store does. Call this after the file
/// access that it validates.
fn check_pinned(engine: &Engine) -> Result<()> {
    engine.state.lock().check_open()
}

impl Read for SnapshotFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (engine, file, offset) = match &mut self.source {
            Source::Memory(bytes) => return bytes.read(buffer),
            Source::Disk {
                engine,
                file,
                offset,
            } => (engine, file, offset),
        };
        let wanted = (self.length - *offset).min(buffer.len() as u64) as usize;
        let bytes = file.read(*offset, wanted).map_err(io::Error::other)?;
        check_pinned(engine).map_err(io::Error::other)?;
        bytes.as_slice().read_exact(&mut buffer[..wanted])?;
        *offset += wanted as u64;
        Ok(wanted)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.pin = None;
        let mut state = self.engine.state.lock();
        state.index.mark_reclaimable();
        self.engine.wake_maintenance(&state);
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot")
            .field(&self.pinned.engine.layout.root.path())
            .finish()
    }
}

impl fmt::Debug for SnapshotFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotFile").field(&self.path).finish()
    }
}
