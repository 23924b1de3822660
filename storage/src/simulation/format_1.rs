//! Rewrites a store's files as format 1 had them, so that the next start has to migrate them.

use std::path::Path;

use bytes::BufMut;

use super::driver::Driver;
use super::inspection::{self, STORE_DIR};
use super::media::{Content, Node};
use crate::disk::Access;
use crate::format::{self, BLOCK_BYTES, put_bytes, put_list, salted_crc};
use crate::layout::Layout;
use crate::manifest::{FILE_NAMES, Manifest};
use crate::segment::{FileHeader, FileKind};
use crate::wal::{self, Extent, Frame};

const BLOCK: usize = BLOCK_BYTES as usize;

/// Adds a group of one commit to a WAL file.
fn put_group(file: &mut Vec<u8>, salt: u64, frame: &Frame<'_>) {
    let mut changes = Vec::new();
    frame.changes.encode(&mut changes);
    let number = frame.id.index.0;
    let group = file.len();
    [salt, number, number - 1]
        .into_iter()
        .for_each(|field| file.put_u64_le(field));
    file.put_u32_le((20 + changes.len() + frame.payloads.len()) as u32);
    file.put_u32_le(salted_crc(salt, group as u64, [&file[group..]]));
    let start = file.len();
    file.put_u64_le(number);
    file.put_u32_le(changes.len() as u32);
    file.put_u32_le(frame.payloads.len() as u32);
    file.put_u32_le(salted_crc(
        salt,
        start as u64,
        [&file[start..], &changes, frame.payloads],
    ));
    file.put_slice(&changes);
    file.put_slice(frame.payloads);
    file.resize(file.len().next_multiple_of(BLOCK), 0);
}

fn encode_manifest(manifest: &Manifest, wal: &[Extent]) -> Vec<u8> {
    let mut bytes = format::wrap_as(1, b"mq-manif", |out| {
        for field in [
            manifest.generation,
            manifest.replay_after.index.0 + 1,
            manifest.applied.index.0,
            manifest.next_queue,
            manifest.next_sequence.0,
            manifest.next_segment.0,
        ] {
            out.put_u64_le(field);
        }
        put_list(out, wal, |out, one| {
            let fields = [one.file.0, one.salt, one.start, one.end, one.file_bytes];
            fields.into_iter().for_each(|field| out.put_u64_le(field));
        });
        put_list(out, &manifest.garbage, |out, id| out.put_u64_le(id.0));
        put_list(out, manifest.queues(), |out, (id, queue)| {
            out.put_u64_le(id.0);
            put_bytes(out, queue.name.as_bytes());
            put_list(out, &queue.lanes, |out, lane| lane.encode(out));
        });
    });
    bytes.resize(bytes.len() + BLOCK, 0);
    bytes
}

impl Driver {
    /// The store must be closed or dead, not replicated, and without attachments.
    pub(super) fn downgrade(&self) {
        let manifest = inspection::load_manifest(&self.options);
        let layout = Layout::new(Path::new(STORE_DIR), &self.options).unwrap();
        let mut extents = wal::unused_files(&manifest.wal, &[]);
        let mut files = Vec::new();
        for (index, extent) in extents.iter_mut().enumerate() {
            let mut file = format::wrap_as(1, b"mq-walog", |out| out.put_u64_le(extent.file.0));
            file.resize(BLOCK, 0);
            if index == 0 {
                let mut put = |frame: Frame<'_>| put_group(&mut file, extent.salt, &frame);
                wal::replay(&layout, &manifest, Access::Read, &mut put).unwrap();
            }
            file.resize(file.len().max(extent.file_bytes as usize), 0);
            extent.file_bytes = file.len() as u64;
            extent.end = extent.file_bytes;
            files.push((format!("wal/{}", extent.file.file_name()), file));
        }
        files
            .extend(FILE_NAMES.map(|name| (name.to_owned(), encode_manifest(&manifest, &extents))));
        for (_, segment) in manifest.segments() {
            let file = segment.open(&layout.queues, Access::Read).unwrap().unwrap();
            let headers = FileHeader::read(&file).unwrap().unwrap().encode(1);
            let mut bytes = file.read_whole().unwrap();
            bytes[..headers.len()].copy_from_slice(&headers);
            files.push((
                format!("queues/{}", segment.id.file_name(FileKind::Records)),
                bytes,
            ));
        }
        let media = &mut self.disk.machine().media;
        for (name, bytes) in files {
            let node = Node::File(media.contents.len());
            media.contents.push(Content::durable(bytes));
            media.relink(vec![(format!("{STORE_DIR}/{name}"), Some(node))]);
        }
        media.sync_all();
    }
}
