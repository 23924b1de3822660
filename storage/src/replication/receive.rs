//! Stores an [exported](super::export) snapshot beside the store's contents, verifies it, and installs it.

use std::collections::VecDeque;
use std::fmt;

use super::Log;
use super::export::decode_manifest;
use crate::disk::File;
use crate::manifest::Manifest;
use crate::segment::{FileHeader, FileKind, Lookup, Reader, Segment};
use crate::snapshot::Pinned;
use crate::{Attachment, Error, FORMAT_VERSION, LaneId, LogId, Result, Store};

/// A snapshot that is arriving. A crash, an error or dropping it leaves nothing of it.
pub struct IncomingSnapshot {
    store: Store,
    /// The start of the stream, until it holds the whole manifest.
    head: Vec<u8>,
    snapshot: Option<ReceivedSnapshot>,
    /// The segments that are incomplete, and the file and received length of the first.
    segments: VecDeque<(LaneId, Segment)>,
    file: Option<(File, u64)>,
    /// The size of those segments.
    unfinished_bytes: u64,
    accepts_damage: bool,
}

/// A snapshot that is on this replica's disk and has been verified. Dropping it deletes its files.
pub struct ReceivedSnapshot {
    store: Store,
    manifest: Manifest,
    _pinned: Pinned,
}

impl Log {
    /// Starts to receive a snapshot. The store stays in use meanwhile.
    pub fn receive(&self) -> IncomingSnapshot {
        IncomingSnapshot {
            store: self.store.clone(),
            head: Vec::new(),
            snapshot: None,
            segments: VecDeque::new(),
            file: None,
            unfinished_bytes: 0,
            accepts_damage: false,
        }
    }
}

impl IncomingSnapshot {
    /// Verifies no further segment. This is for a sender that [has given up](Log::has_given_up) on records,
    /// and may need this replica to commit their removal.
    pub fn accept_damage(&mut self) {
        self.accepts_damage = true;
    }

    /// Stores the next bytes of the stream, and verifies the live records of each complete segment.
    pub fn write(mut self, mut bytes: &[u8]) -> Result<Self> {
        while !bytes.is_empty() {
            let taken = match &self.snapshot {
                None => self.write_head(bytes)?,
                Some(snapshot) => {
                    let (lane, segment) = self
                        .segments
                        .front()
                        .ok_or_else(|| Error::replication("the snapshot goes on past its end"))?;
                    let (file, offset) = match &mut self.file {
                        Some(open) => open,
                        none => none.insert((snapshot.create(*lane, segment)?, 0)),
                    };
                    let taken = (bytes.len() as u64).min(segment.bytes.end - *offset);
                    // The file has new headers, since its id has changed.
                    let skipped = segment.bytes.start.saturating_sub(*offset).min(taken);
                    file.write(*offset + skipped, &bytes[skipped as usize..taken as usize])?;
                    file.start_sync();
                    *offset += taken;
                    if *offset == segment.bytes.end {
                        file.sync()?;
                        if !self.accepts_damage {
                            snapshot.verify(file, *lane, segment)?;
                        }
                        self.unfinished_bytes -= segment.bytes.end;
                        self.file = None;
                        self.segments.pop_front();
                    }
                    taken as usize
                }
            };
            bytes = &bytes[taken..];
        }
        Ok(self)
    }

    /// How many bytes of segments have yet to arrive; 0 until the manifest has.
    pub fn missing_bytes(&self) -> u64 {
        let received = self.file.as_ref().map_or(0, |(_, offset)| *offset);
        self.unfinished_bytes - received
    }

    /// Fails unless the whole snapshot has arrived.
    pub fn finish(self) -> Result<ReceivedSnapshot> {
        let engine = &self.store.engine;
        // Installing it creates a new WAL.
        engine.require_space(&mut engine.state.lock(), engine.options.wal_file_bytes)?;
        let whole = self.snapshot.filter(|_| self.segments.is_empty());
        whole.ok_or_else(|| Error::replication("the snapshot is cut short"))
    }

    /// Returns how many bytes it has taken.
    fn write_head(&mut self, bytes: &[u8]) -> Result<usize> {
        let wanted = |head: &[u8]| {
            4 + head
                .first_chunk()
                .map_or(0, |length| u32::from_le_bytes(*length) as usize)
        };
        let taken = bytes.len().min(wanted(&self.head) - self.head.len());
        self.head.extend_from_slice(&bytes[..taken]);
        if self.head.len() == wanted(&self.head) {
            let mut manifest = decode_manifest(&std::mem::take(&mut self.head)[4..])?;
            let store = self.store.clone();
            let pin = store.maintain(|maintenance, engine| {
                maintenance.reserve_segments(engine, &mut manifest)
            })?;
            self.segments = manifest
                .segments()
                .map(|(lane, segment)| (lane, segment.clone()))
                .collect();
            let sizes = self.segments.iter().map(|(_, segment)| segment.bytes.end);
            self.unfinished_bytes = sizes.fold(0, u64::saturating_add);
            let _pinned = Pinned::new(store.engine.clone(), pin);
            self.snapshot = Some(ReceivedSnapshot {
                store,
                manifest,
                _pinned,
            });
        }
        Ok(taken)
    }
}

impl ReceivedSnapshot {
    fn create(&self, lane: LaneId, segment: &Segment) -> Result<File> {
        let engine = &self.store.engine;
        let header = FileHeader {
            id: segment.id,
            salt: segment.salt,
            lane,
            queue_name: self.manifest.queues()[&lane.queue].name.to_string(),
        };
        let headers = header.encode(FORMAT_VERSION);
        if headers.len() as u64 != segment.bytes.start {
            return Err(Error::replication("the snapshot's manifest is damaged"));
        }
        let free_bytes = engine.layout.root.free_bytes()?;
        let mut state = engine.state.lock();
        engine.update_usable_bytes(&mut state, free_bytes);
        engine.require_space(&mut state, segment.bytes.end)?;
        drop(state);
        let name = segment.id.file_name(FileKind::Temporary);
        let file = self
            .store
            .lifecycle
            .while_open(|| engine.layout.queues.create_file(&name))?;
        file.write(0, &headers).map(|()| file)
    }

    fn verify(&self, file: &File, lane: LaneId, segment: &Segment) -> Result<()> {
        let dir = &self.store.engine.layout.queues;
        let mut reader = Reader::new(dir, file, segment, segment.record_bytes())?;
        let lanes = self.manifest.queues()[&lane.queue].lanes.iter();
        for stored in lanes.filter(|stored| stored.number == lane.number) {
            for position in stored.live.each(segment.positions.clone()) {
                if let Lookup::Lost { .. } = reader.record(position)? {
                    return Err(Error::replication("a record of the snapshot is damaged"));
                }
            }
        }
        Ok(())
    }

    /// The attachment that the snapshot was exported with.
    pub fn attachment(&self) -> Option<&Attachment> {
        self.manifest.attachments.after(Default::default()).next()
    }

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

impl fmt::Debug for IncomingSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IncomingSnapshot")
            .field(&self.snapshot)
            .finish()
    }
}
