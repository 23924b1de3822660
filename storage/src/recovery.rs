//! Recovery: reads the manifest, replays the WAL, and makes the recovered state durable.
//!
//! Nothing is written until every check that could refuse the directory has passed. Opening an
//! existing store needs no free space.
//!
//! Recovery is also the migration from format 1. It reads either format, and publishes a manifest of
//! the current one. No segment or group is rewritten.

use std::collections::BTreeSet;
use std::ops::Range;

use parking_lot::Mutex;

use crate::disk::Access;
use crate::engine::{Engine, State};
use crate::group_commit::{GroupCommit, Unapplied};
use crate::layout::Layout;
use crate::lock::Lock;
use crate::maintenance::{MIN_WAL_FILES, Maintenance};
use crate::manifest::{Manifest, ManifestWriter};
use crate::replay::{Holdback, Replay};
use crate::segment::{FileKind, SegmentId};
use crate::space::RESERVE_FILE;
use crate::vote::{self, Vote, VoteFile};
use crate::wal::{self, Boundary, Entry, Extent, OpenExtent, Replayed, Ring, WalFileId, Writer};
use crate::{Error, Options, Result};

pub(crate) fn open(layout: Layout, options: Options, lock: &Lock) -> Result<Engine> {
    let loaded = Manifest::load(&layout)?;
    let last_stop = match loaded {
        None => "none",
        Some(_) if layout.is_marked_stopped()? => "clean",
        Some(_) => "unclean",
    };
    let (mut manifest, manifest_bytes) = match loaded {
        Some(loaded) => loaded,
        None => {
            layout.sync_ancestors()?;
            (Manifest::default(), Manifest::default().encode())
        }
    };
    let mut vote = load_vote(&layout, &manifest, &options)?;
    let mut replay = Replay::new(&manifest, options.memory_bytes);
    let mut holdback = Holdback::new(&manifest, |id, batch| replay.apply(id, batch));
    let replayed = wal::replay(&layout, &manifest, Access::Write, &mut holdback)?;
    let held = holdback.into_held();
    if let Some(vote) = &mut vote {
        vote.had_torn_write |= !replayed.torn.is_empty();
    }
    replay.check(&layout)?;
    let Replay {
        index,
        mut pressure,
        applied,
        ..
    } = replay;
    let mut log = Unapplied::after(applied);
    for (id, batch) in held {
        let (changes, payloads) = pressure.charge(batch, true);
        log.push(Entry::new(id, changes, payloads));
    }
    pressure.reset_limit();

    lock.complete()?;
    // After a kill or a failed sync, the page cache can hold clean pages that are not on disk, and
    // that no later sync would write. Rewriting the same bytes is safe, and makes those pages dirty
    // again.
    let files = ManifestWriter::restore(&layout, &manifest_bytes)?;
    drop(manifest_bytes);
    let vote = vote
        .map(|vote| VoteFile::restore(&layout, vote))
        .transpose()?;
    layout.unmark_stopped()?;
    layout.create_dirs()?;
    let (mut wal, mut ring, resumed) = reopen_wal(&layout, &manifest, replayed)?;
    manifest.wal = wal.iter().map(|open| open.extent).collect();
    remove_leftovers(&layout, &mut manifest)?;
    while wal::files_of(&manifest.wal).count() < MIN_WAL_FILES {
        let id = WalFileId::after(manifest.wal_files());
        let open = wal::create_file(
            &layout.wal,
            id,
            wal::idle_file_bytes(options.wal_file_bytes),
        )?;
        manifest.wal.push(open.extent);
        wal.push(open);
    }
    let replayed_commits = log
        .last()
        .index
        .get()
        .saturating_sub(manifest.applied.index.get());
    tracing::info!(last_stop, replayed_commits, "opened the store");
    manifest.applied = applied;
    manifest.synced = log.last().index;
    manifest.is_replicated = options.replicated;

    let current = resumed.unwrap_or_else(|| wal[0].clone());
    let ahead = wal
        .iter()
        .skip_while(|open| open.extent.salt != current.extent.salt);
    ring.add_spares(ahead.skip(1).cloned());
    let writer = Writer::new(current, log.last(), ring.logged_bytes());
    ring.advance(writer.head());
    ring.follow(&manifest.wal, &manifest.retained, manifest.replay_after);

    let reserve = layout.root.open(RESERVE_FILE, Access::Read)?;
    pressure.set_reserve_file_bytes(reserve.map_or(Ok(0), |file| file.length())?);
    let mut state = State {
        index,
        commits: GroupCommit::new(writer, log, &options),
        ring,
        pressure,
        replica: Default::default(),
        statistics: Default::default(),
        activity: 0,
        maintenance_asleep: false,
        ran_out_of_space: false,
        closing: false,
        failure: None,
    };
    state.reset_overlay();
    let maintenance = Maintenance::new(manifest, files, &wal, layout.queues.file_system()?);
    let engine = Engine {
        options,
        layout,
        state: Mutex::new(state),
        maintenance: Mutex::new(maintenance),
        sync_lock: Mutex::default(),
        vote: vote.map(Mutex::new),
        progress: Default::default(),
        writer_wakeup: Default::default(),
        second_writer_wakeup: Default::default(),
        maintenance_wakeup: Default::default(),
        watcher: Default::default(),
        log_watcher: Default::default(),
        attachment_watcher: Default::default(),
    };
    let released_reserve = engine.adjust_reserve(false)?;
    engine.maintenance.lock().publish(&engine)?;
    if released_reserve {
        engine.maintain(Maintenance::use_reserve)?;
    }
    Ok(engine)
}

/// `None` unless the store is to be replicated.
fn load_vote(layout: &Layout, manifest: &Manifest, options: &Options) -> Result<Option<Vote>> {
    match (manifest.is_replicated, options.replicated) {
        (false, is_replicated) => Ok(is_replicated.then(Vote::default)),
        (true, false) => Err(Error::replication(format_args!(
            "{} is a replica, and cannot be opened on its own",
            layout.root.path().display()
        ))),
        (true, true) => Vote::load(layout)?.map(Some).ok_or_else(|| {
            let path = layout.root.path().join(vote::FILE_NAMES[0]);
            layout.needs_repair(&path, 0, "both copies of the vote are missing or damaged")
        }),
    }
}

/// Prepares the WAL for writing, so that no torn group after the end of the replay can ever be
/// mistaken for a new one. Returns the extents, the ring, and the range in which the writer
/// continues, which is `None` for an empty WAL.
///
/// The fast way is to split the file: close the last extent, and make the rest a new extent with a
/// new salt. But each split lengthens the manifest, which cannot keep growing on a full disk. So a
/// file is split only once. After that, its rest is zeroed and the extent keeps its salt.
fn reopen_wal(
    layout: &Layout,
    manifest: &Manifest,
    replayed: Replayed,
) -> Result<(Vec<OpenExtent>, Ring, Option<OpenExtent>)> {
    let Replayed {
        extents,
        boundaries,
        last,
        maybe_unsynced,
        torn,
    } = replayed;
    let mut ring = Ring::default();
    let Some(&head) = boundaries.last() else {
        return Ok((extents, ring, None));
    };
    let end = head.offset;
    for (index, bytes) in torn {
        // These commits were never confirmed as synced, unless this is the very last group and it
        // was damaged before its sync marker was written.
        let OpenExtent { extent, file } = &extents[index];
        let path = file.path().display();
        match layout.quarantine(file, extent.salt, bytes.clone()) {
            Ok(copy) => {
                let copy = copy.map(|copy| copy.display().to_string());
                tracing::warn!(%path, offset = bytes.start, copy, "dropping an unfinished write at the end of the WAL")
            }
            Err(error) if error.is_shortage() => {
                tracing::warn!(%path, offset = bytes.start, %error, "dropping an unfinished write at the end of the WAL")
            }
            Err(error) => return Err(error),
        }
    }
    let ended = extents[last].extent;
    let file = extents[last].file.clone();
    if !maybe_unsynced.is_empty() {
        let Range { start, end } = maybe_unsynced;
        file.write(start, &file.read(start, (end - start) as usize)?)?;
        file.sync()?;
    }

    let mut wal = extents[..=last].to_vec();
    wal[last].extent.end = ended.end.min(end);
    // Drop empty extents, which would accumulate over many restarts. That frees their files, so a
    // retained file keeps its extent until a checkpoint passes it.
    let is_retained = |file| manifest.retained.iter().any(|one| one.start.file == file);
    wal.retain(|OpenExtent { extent, .. }| {
        extent.start < extent.end || (extent.file != ended.file && is_retained(extent.file))
    });
    let is_kept = |boundary: &Boundary| wal.iter().any(|open| open.extent.salt == boundary.salt);
    boundaries
        .into_iter()
        .filter(is_kept)
        .for_each(|boundary| ring.advance(boundary));

    // Create this extent even if it is empty, so that the writer always has its own.
    let mut rest = ended.rest(end);
    if let [.., earlier, latest] = &mut wal[..]
        && earlier.extent.file == ended.file
        && latest.extent.salt == ended.salt
        && ended.truncated_from.is_none()
    {
        file.zero(rest.start..rest.end)?;
        file.sync()?;
        latest.extent.end = rest.end;
        rest.start = end;
        rest.salt = ended.salt;
    } else {
        wal.push(OpenExtent {
            extent: rest,
            file: file.clone(),
        });
    }
    for OpenExtent { extent, file } in &extents {
        if wal.iter().all(|open| open.extent.file != extent.file) {
            wal.push(OpenExtent {
                extent: Extent::whole(extent.file, extent.file_bytes),
                file: file.clone(),
            });
        }
    }
    Ok((wal, ring, Some(OpenExtent { extent: rest, file })))
}

/// Deletes the files that unfinished work left, and logs the segments that are missing or unknown.
fn remove_leftovers(layout: &Layout, manifest: &mut Manifest) -> Result<()> {
    for name in layout.scratch.list()? {
        if SegmentId::from_file_name(&name).is_some() {
            layout.scratch.remove(&name)?;
        }
    }
    for name in layout.wal.list()? {
        if WalFileId::from_file_name(&name)
            .is_some_and(|id| manifest.wal_files().all(|listed| listed != id))
        {
            layout.wal.remove(&name)?;
        }
    }

    let listed: BTreeSet<_> = manifest.segments().map(|(_, segment)| segment.id).collect();
    let garbage: BTreeSet<_> = std::mem::take(&mut manifest.garbage).into_iter().collect();
    let first_unfinished = manifest.next_segment;
    let mut missing = listed.clone();
    let path = |name: &str| layout.queues.path().join(name);
    for name in layout.queues.list()? {
        match SegmentId::from_file_name(&name) {
            Some((id, FileKind::Records)) if missing.remove(&id) => {}
            Some((id, _)) if listed.contains(&id) => {}
            Some((id, _)) if id >= first_unfinished || garbage.contains(&id) => {
                // Unlink now, because a garbage list of these files could outgrow the manifest's
                // allocated space.
                layout.queues.remove(&name)?;
                manifest.next_segment = manifest.next_segment.max(SegmentId(id.0 + 1));
            }
            _ => {
                tracing::warn!(path = %path(&name).display(), "keeping a file that the manifest does not know")
            }
        }
    }
    for id in missing {
        tracing::error!(path = %path(&id.file_name(FileKind::Records)).display(), "a segment is missing; a read will name its records");
    }
    Ok(())
}
