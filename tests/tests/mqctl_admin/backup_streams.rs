//! What `mqctl backup` makes of streams that no broker would send.

use std::fs;

use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use crate::relay::Relay;
use mq_tests::operator::outcome;

const WHOLE: [&str; 5] = [
    "broker",
    "queues/000000000000000a.seg",
    "manifest.0",
    "manifest.1",
    "catalog.sqlite",
];

/// Each entry takes two blocks of 512 bytes.
fn archive(kind: EntryType, names: &[&str]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for name in names {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(512);
        header.set_cksum();
        archive.append(&header, &[1; 512][..]).unwrap();
    }
    archive.into_inner().unwrap()
}

/// A failure must leave nothing, in the backup's directory or beside it.
async fn save(stream: impl FnOnce(&str) -> Vec<u8>) -> Result<String, String> {
    let (relay, admin) = Relay::new().await;
    let parent = TempDir::new().unwrap();
    let child = admin.back_up(&parent.path().join("backup"));
    relay
        .answer("200 OK", &stream(parent.path().to_str().unwrap()))
        .await;
    let saved = outcome(child).await;
    assert_eq!(
        fs::read_dir(&parent).unwrap().count(),
        usize::from(saved.is_ok())
    );
    saved
}

#[tokio::test]
async fn a_stream_that_ends_early_leaves_nothing() {
    let whole = archive(EntryType::Regular, &WHOLE);
    for length in (0..WHOLE.len() * 1024).step_by(256) {
        let complaint = save(|_| whole[..length].to_vec()).await.unwrap_err();
        assert!(complaint.contains("did not arrive whole"), "{complaint}");
    }
    save(|_| archive(EntryType::Regular, &WHOLE[3..]))
        .await
        .unwrap_err();
    save(|_| whole).await.unwrap();
}

#[tokio::test]
async fn only_the_files_of_a_data_directory_are_accepted() {
    for name in [
        "../manifest.0",
        "PARENT/x",
        "queues/../../x",
        "queues/x.seg",
        "notes",
    ] {
        let stream = |parent: &str| archive(EntryType::Regular, &[&name.replace("PARENT", parent)]);
        assert!(save(stream).await.unwrap_err().contains("does not belong"));
    }
    let links = save(|_| archive(EntryType::Symlink, &WHOLE)).await;
    assert!(links.unwrap_err().contains("does not belong"));
}
