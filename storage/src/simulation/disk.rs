//! A seeded [`Disk`] in memory that fills up, fails, and dies at any step.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use libc::{EIO, EMFILE, ENOSPC};
use parking_lot::{Mutex, MutexGuard};

use super::EventCounts;
use super::media::{Content, Media, Node, WritebackRng, parent};
use crate::disk::{Access, Disk, DiskFile, Volume};
use crate::format::BLOCK_BYTES;

/// The file and line of a call that syncs.
pub(super) type CallSite = (&'static str, u32);

#[derive(Clone, Default)]
pub(super) struct Machine {
    pub media: Media,
    pub random: Rng,
    pub capacity: u64,
    /// The space that another program holds.
    pub external_bytes: u64,
    pub can_allocate: bool,
    pub has_volume: bool,
    /// The process dies in the step after this many more. From then on every step fails.
    pub steps_left: Option<u32>,
    pub dead: bool,
    /// On average, one step in this many fails.
    pub fault_odds: Option<u32>,
    /// Each entry fails the next step that has this action and this kind of file, with this errno.
    pub planned_faults: Vec<(&'static str, &'static str, i32)>,
    /// Counts the failures that may poison a store.
    pub faults: u64,
    /// Counts the times that space or descriptors ran out. A store must survive those.
    pub shortages: u64,
    /// Runs before some of the steps, as another thread might.
    pub other_thread: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    pub ignored_sync: Option<CallSite>,
    pub sync_sites: BTreeSet<CallSite>,
    pub events: EventCounts,
}

/// Classifies a path. Given the name of a kind, it returns that kind.
pub(super) fn kind_of(path: &str) -> &'static str {
    let kinds = [
        "quarantine",
        "scratch",
        "manifest",
        "reserve",
        "vote",
        ".wal",
        ".seg",
        ".sum",
        ".tmp",
    ];
    kinds
        .into_iter()
        .find(|kind| path.contains(kind))
        .unwrap_or("directory")
}

fn text(path: &Path) -> &str {
    path.to_str().expect("a plain path").trim_end_matches('/')
}

fn blocks(length: usize) -> u64 {
    (length as u64).next_multiple_of(BLOCK_BYTES)
}

impl Machine {
    pub(super) fn free_bytes(&self) -> u64 {
        let used: u64 = self
            .media
            .files()
            .map(|(_, bytes)| blocks(bytes.len()))
            .sum();
        self.capacity.saturating_sub(used + self.external_bytes)
    }

    /// Begins an I/O step. The process may die in it, or the step may fail with one of `errors`.
    fn step(&mut self, action: &'static str, kind: &'static str, errors: &[i32]) -> io::Result<()> {
        if self.steps_left.take_if(|left| *left == 0).is_some() {
            self.dead = true;
            self.events.note("died in", action);
            self.events.note("died at", kind);
        }
        if self.dead {
            self.faults += 1;
            return Err(io::Error::from_raw_os_error(EIO));
        }
        self.steps_left = self.steps_left.map(|left| left - 1);
        let mut planned = self
            .planned_faults
            .extract_if(.., |fault| (fault.0, fault.1) == (action, kind));
        if let Some((_, _, error)) = planned.next() {
            return Err(io::Error::from_raw_os_error(error));
        }
        drop(planned);
        // Syncs fail more often than other steps, because they are rare and their failures are the
        // hardest to handle.
        let weight = if action == "sync" { 4 } else { 1 };
        if self
            .fault_odds
            .is_some_and(|odds| self.random.u32(..odds) < weight)
        {
            let error = errors[self.random.usize(..errors.len())];
            *if error == EMFILE {
                &mut self.shortages
            } else {
                &mut self.faults
            } += 1;
            self.events.note("failed", action);
            return Err(io::Error::from_raw_os_error(error));
        }
        self.events.note(action, kind);
        Ok(())
    }

    /// Draws how many bytes one read or write call transfers.
    fn shorten(&mut self, length: usize) -> io::Result<usize> {
        match self.random.u8(..32) {
            0 => Err(ErrorKind::Interrupted.into()),
            1..4 if length > 1 => Ok(self.random.usize(1..length)),
            _ => Ok(length),
        }
    }

    /// The length, up to `wanted`, to which the file can grow. Fails if that is less than `least`.
    fn claim(&mut self, file: usize, least: usize, wanted: usize) -> io::Result<usize> {
        let held = blocks(self.media.contents[file].cache.len()) as usize;
        if wanted <= held {
            return Ok(wanted);
        }
        let most = held + (self.free_bytes() / BLOCK_BYTES * BLOCK_BYTES) as usize;
        if most < least {
            self.shortages += 1;
            return Err(io::Error::from_raw_os_error(ENOSPC));
        }
        Ok(wanted.min(most))
    }

    fn obeys_sync(&mut self, caller: &'static Location<'static>) -> bool {
        let site = (caller.file(), caller.line());
        self.sync_sites.insert(site);
        let ignored = self.ignored_sync == Some(site);
        // A later sync would soon hide the missing one, so schedule a crash for right after it.
        if ignored && self.steps_left.is_some() && self.random.bool() {
            self.steps_left = Some(self.random.u32(..12));
        }
        !ignored
    }
}

#[derive(Clone)]
pub(super) struct SimulatedDisk(Arc<Mutex<Machine>>);

impl SimulatedDisk {
    pub(super) fn new(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    pub(super) fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock()
    }

    /// Kills the process: drops `process` while all I/O fails, so that it cannot clean up. Then
    /// clears the scheduled crash and the random faults.
    pub(super) fn kill<T>(&self, process: T) {
        self.machine().dead = true;
        drop(process);
        let mut machine = self.machine();
        (machine.dead, machine.steps_left, machine.fault_odds) = (false, None, None);
        machine.other_thread = None;
    }

    pub(super) fn cut_power(&self) {
        let machine = &mut *self.machine();
        machine.media.cut_power(&mut machine.random);
    }

    fn step(
        &self,
        action: &'static str,
        path: &str,
        errors: &[i32],
    ) -> io::Result<MutexGuard<'_, Machine>> {
        self.run_other_thread();
        let mut machine = self.machine();
        machine.step(action, kind_of(path), errors)?;
        Ok(machine)
    }

    fn run_other_thread(&self) {
        let mut machine = self.machine();
        if machine.random.u8(..8) == 0
            && let Some(other_thread) = machine.other_thread.take()
        {
            let worked = MutexGuard::unlocked(&mut machine, &*other_thread);
            machine.other_thread = Some(other_thread);
            if worked {
                machine.events.note("interleaved", "write");
            }
        }
    }
}

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

impl Disk for SimulatedDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let path = text(path);
        let media = &mut self.step("create directory", path, &[EIO, ENOSPC])?.media;
        if media.has_dir(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if !media.has_dir(parent(path)) {
            return Err(ErrorKind::NotFound.into());
        }
        media.relink(vec![(path.to_owned(), Some(Node::Directory))]);
        Ok(())
    }

    fn lock_folder(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let path = text(path);
        let media = &self.step("list", path, &[EIO, EMFILE])?.media;
        if !media.has_dir(path) {
            return Err(ErrorKind::NotFound.into());
        }
        let inside = media.names.keys().filter(|name| parent(name) == path);
        Ok(inside
            .map(|name| name[path.len() + 1..].to_owned())
            .collect())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.step("sync directory", text(path), &[EIO, EMFILE, ENOSPC])?;
        if machine.obeys_sync(Location::caller()) {
            machine.media.sync_dir(text(path));
        }
        Ok(())
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        Ok(self.step("measure", text(path), &[EIO])?.free_bytes())
    }

    fn open_volume(&self, _: &Path) -> io::Result<Option<Box<dyn Volume>>> {
        Ok(self
            .machine()
            .has_volume
            .then(|| Box::new(self.clone()) as _))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let path = text(path);
        let action = if access == Access::Create {
            "create"
        } else {
            "open"
        };
        let media = &mut self.step(action, path, &[EIO, EMFILE, EMFILE])?.media;
        let file = match media.file(path) {
            Some(file) => file,
            None if access == Access::Create && media.has_dir(parent(path)) => {
                let file = media.contents.len();
                media.contents.push(Content::default());
                media.relink(vec![(path.to_owned(), Some(Node::File(file)))]);
                file
            }
            None => return Err(ErrorKind::NotFound.into()),
        };
        Ok(Box::new(SimulatedFile {
            disk: self.clone(),
            file,
            kind: kind_of(path),
            access,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let from = text(from);
        let to = text(to);
        let media = &mut self.step("rename", from, &[EIO, ENOSPC])?.media;
        let file = media.file(from).ok_or(ErrorKind::NotFound)?;
        // The new name may become durable at once.
        assert!(
            kind_of(to) == "scratch" || media.contents[file].is_durable(),
            "a power cut now could leave {to} incomplete"
        );
        media.relink(vec![
            (from.to_owned(), None),
            (to.to_owned(), Some(Node::File(file))),
        ]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let path = text(path);
        // A copy-on-write file system needs space even to unlink.
        let media = &mut self.step("remove", path, &[EIO, ENOSPC])?.media;
        media.file(path).ok_or(ErrorKind::NotFound)?;
        media.relink(vec![(path.to_owned(), None)]);
        Ok(())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
    kind: &'static str,
    access: Access,
}

impl SimulatedFile {
    fn change(&self, action: &'static str) -> io::Result<MutexGuard<'_, Machine>> {
        assert_ne!(self.access, Access::Read, "cannot {action} {}", self.kind);
        self.disk.step(action, self.kind, &[EIO, ENOSPC])
    }
}

impl DiskFile for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut machine = self.disk.step("read", self.kind, &[EIO])?;
        let wanted = machine.shorten(buffer.len())?;
        let cache = &machine.media.contents[self.file].cache;
        let rest = cache.get(offset as usize..).unwrap_or_default();
        let length = wanted.min(rest.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut machine = self.change("write")?;
        let bytes = parts
            .iter()
            .map(|part| &part[..])
            .collect::<Vec<_>>()
            .concat();
        let start = offset as usize;
        let wanted = machine.shorten(bytes.len())?;
        let length = machine.claim(self.file, start + 1, start + wanted)? - start;
        machine.media.contents[self.file].write(start, &bytes[..length]);
        Ok(length)
    }

    fn length(&self) -> io::Result<u64> {
        let machine = self.disk.step("measure", self.kind, &[EIO])?;
        Ok(machine.media.contents[self.file].cache.len() as u64)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.change("truncate")?.media.contents[self.file].set_length(length as usize);
        Ok(())
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        let mut machine = self.change("allocate")?;
        let length = length as usize;
        if !machine.can_allocate {
            return Err(ErrorKind::Unsupported.into());
        }
        machine.claim(self.file, length, length)?;
        let content = &mut machine.media.contents[self.file];
        content.set_length(length.max(content.cache.len()));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync_files(self.kind, Some(self.file))
    }
}

impl Volume for SimulatedDisk {
    fn sync(&self) -> io::Result<()> {
        self.machine().events.note("synced", "volume");
        self.sync_files(".seg", None)
    }
}

impl SimulatedDisk {
    /// Syncs one file, or all.
    #[track_caller]
    fn sync_files(&self, kind: &'static str, file: Option<usize>) -> io::Result<()> {
        self.run_other_thread();
        let machine = &mut *self.machine();
        let outcome = machine.step("sync", kind, &[EIO, ENOSPC]);
        let is_synced = outcome.is_ok() && machine.obeys_sync(Location::caller());
        let contents = &mut machine.media.contents;
        for index in file.map_or(0..contents.len(), |file| file..file + 1) {
            if is_synced {
                contents[index].sync();
            } else if outcome.is_err() && !machine.dead {
                contents[index].fail_to_sync(WritebackRng::new(&mut machine.random));
            }
        }
        outcome
    }
}
