//! Truncates the uncommitted end of a replicated log.
//!
//! No written commit is changed. The manifest ends the extent after the last commit that stays, which
//! may be inside a group, and gives all the space after that group new salts. Publishing that manifest
//! is therefore the whole truncation.

use super::Maintenance;
use crate::engine::Engine;
use crate::wal::{self, Group, Writer};
use crate::{Error, LogId, Result};

impl Maintenance {
    /// Drops the commits after `last`, durably. After a shortage, none has been dropped.
    pub(crate) fn truncate_log(&mut self, engine: &Engine, last: LogId) -> Result<()> {
        engine.with_writer(|writer| {
            if last.index < engine.state.lock().commits.written() {
                return self.truncate_wal(engine, writer, last);
            }
            engine.state.lock().truncate(last.index);
            Ok(())
        })
    }

    fn truncate_wal(&mut self, engine: &Engine, writer: &mut Writer, last: LogId) -> Result<()> {
        let first_dropped = last.index.next();
        let group = engine.state.lock().ring.before(first_dropped);
        let mut layout = self.wal_layout();
        let extents = &mut layout.extents;
        let index = extents.iter().position(|extent| extent.salt == group.salt);
        extents.truncate(index.expect("the manifest lists the ring") + 1);
        let mut ended = extents.pop().expect("it was found");
        let mut end = group.offset;
        if group.next < first_dropped {
            ended.truncated_from = Some(first_dropped);
            end = self.end_of_group(engine, group)?;
        }
        ended.end = ended.end.min(end);
        extents.extend(Some(ended).filter(|ended| ended.start < ended.end));
        let rest = ended.rest(end);
        extents.push(rest);
        let spares = wal::unused_files(&self.manifest.wal, extents);
        self.manifest.synced = self.manifest.synced.min(last.index);
        let spares = self.publish_wal(engine, layout, &spares)?;

        let mut state = engine.state.lock();
        state.truncate(last.index);
        let mut stale = state.ring.truncate(first_dropped);
        state.ring.take_spares();
        state.ring.add_spares(spares);
        *writer = Writer::new(self.open_extent(&rest), last, writer.head().logged_bytes);
        state.ring.advance(writer.head());
        drop(state);
        // A repair that has no manifest finds groups by their headers, and must not find these. The
        // last boundary has no group after it.
        stale.pop_back();
        let mut stale = stale.iter();
        let erased =
            stale.try_for_each(|group| Group::erase(&self.wal_files[&group.file], group.offset));
        erased.map_err(Error::into_fatal)
    }

    fn end_of_group(&self, engine: &Engine, start: wal::Boundary) -> Result<u64> {
        let file = &self.wal_files[&start.file];
        let group = Group::find(file, start.salt, start.offset)?;
        group.map(|group| group.end()).ok_or_else(|| {
            let problem = format!("the group of commit {} is not intact", start.next);
            engine
                .layout
                .needs_repair(file.path(), start.offset, problem)
        })
    }
}
