//! A consistent copy of a running store, as the files of a folder that opens anywhere.
//!
//! It is a full checkpoint: the manifest of that moment with an empty log, and the queue files that it
//! names, which are pinned.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::maintenance::{Pin, Scope};
use crate::manifest::{FILE_NAMES, Manifest};
use crate::segment::{FileKind, SegmentId};
use crate::{Result, Store};

/// The durable queues of a store as of one commit; see [`Store::snapshot`].
pub struct Snapshot {
    engine: Arc<Engine>,
    manifest: Vec<u8>,
    /// Each with the length that the manifest knows.
    segments: Vec<(SegmentId, u64)>,
    pin: Option<Pin>,
}

/// One file of a [`Snapshot`]. Reading it fails once the store is closed.
pub struct SnapshotFile<'a> {
    /// Where it belongs within the copy's folder, with `/` between the parts.
    pub path: String,
    /// How many bytes it yields.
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
    /// Takes a copy that holds all that has been submitted, and each commit whole or not at all.
    ///
    /// Reads and commits go on while it lives. But the space of the records in it comes back only
    /// after it is dropped, even with [`compact`](Self::compact). It does not keep the store open.
    ///
    /// # Errors
    ///
    /// If the disk has no room for a [`checkpoint`](Self::checkpoint).
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.reach_submitted()?;
        self.maintain(|maintenance, engine| {
            maintenance.checkpoint(engine, Scope::all_durable())?;
            let manifest = &mut maintenance.manifest;
            Ok(Snapshot {
                engine: self.engine.clone(),
                manifest: encode_without_log(manifest),
                segments: durable_segments(manifest),
                pin: Some(maintenance.pins.pin_below(manifest.next_segment)),
            })
        })
    }
}

/// Borrows the queues rather than cloning them, since they may be many.
fn encode_without_log(manifest: &mut Manifest) -> Vec<u8> {
    let copy = Manifest {
        wal: Vec::new(),
        garbage: Vec::new(),
        replay_from: manifest.synced.next(),
        queues: std::mem::take(&mut manifest.queues),
        ..*manifest
    };
    let bytes = copy.encode();
    manifest.queues = copy.queues;
    bytes
}

fn durable_segments(manifest: &Manifest) -> Vec<(SegmentId, u64)> {
    let queues = manifest.queues.iter().filter(|(id, _)| id.is_durable());
    queues
        .flat_map(|(_, queue)| &queue.lanes)
        .flat_map(|lane| &lane.segments)
        .map(|segment| (segment.id, segment.bytes.end))
        .collect()
}

impl Snapshot {
    /// Opens the files one at a time. The manifests come last, so a part of them opens as no store.
    ///
    /// Damage is copied as it is: a queue file that is short or missing here is so in the copy too.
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

    fn open(&self, id: SegmentId, length: u64) -> Result<Option<SnapshotFile<'_>>> {
        let (engine, name) = (&*self.engine, id.file_name(FileKind::Records));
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

/// A store that closes revokes the pins, so this must follow the access that it vouches for.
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

impl Drop for Snapshot {
    /// Has maintenance unlink what was held back, even if the store is idle.
    fn drop(&mut self) {
        self.pin = None;
        let mut state = self.engine.state.lock();
        state.index.reclaimable = true;
        self.engine.alert_maintenance(&state);
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot")
            .field(&self.engine.layout.root.path())
            .finish()
    }
}

impl fmt::Debug for SnapshotFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotFile").field(&self.path).finish()
    }
}
