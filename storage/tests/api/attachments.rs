//! Bytes that a program logs with a commit, and copies into state of its own.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use mq_storage::offline::ClosedStore;
use mq_storage::{Attachment, Commit, CommitNumber, Fsync, Store};

use crate::fixture::{Fixture, TIMEOUT, numbered};

fn attach(store: &Store, text: &'static str) -> Attachment {
    let mut commit = Commit::new();
    commit.attach(text.as_bytes());
    Attachment {
        commit: store.commit(commit).expect("a commit").number(),
        bytes: text.into(),
    }
}

#[test]
fn an_attachment_stays_until_it_is_released_and_holds_up_no_other_commit() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let [first, second] = ["first", "second"].map(|text| attach(&store, text));
    let jobs = store.queue("jobs").unwrap();
    for _ in 0..100 {
        jobs.push_all((0..50).map(numbered)).unwrap();
    }
    assert_eq!(
        store.attachments(CommitNumber::new(0)),
        [first.clone(), second.clone()]
    );
    store.release_attachments(first.commit);
    store.close().unwrap();

    let store = fixture.open();
    assert_eq!(store.attachments(CommitNumber::new(0)), [second]);
    assert_eq!(store.last_released_attachment(), first.commit);
    assert_eq!(store.attachment_bytes(), 6);
}

#[test]
fn an_attachment_is_synced_under_every_policy_and_its_watcher_is_called() {
    let mut fixture = Fixture::new();
    fixture.options.fsync = Fsync::Never;
    let store = fixture.open();
    let (sender, calls) = mpsc::channel();
    assert!(store.watch_attachments(move || _ = sender.send(())));
    store.queue("jobs").unwrap().push("job").unwrap();
    assert!(calls.try_recv().is_err());

    let syncs = fixture.disk.wal_syncs.load(SeqCst);
    let attachment = attach(&store, "definition");
    assert!(fixture.disk.wal_syncs.load(SeqCst) > syncs);
    assert_eq!(store.progress().unwrap().synced, attachment.commit);
    calls.recv_timeout(TIMEOUT).unwrap();
}

#[test]
fn a_check_finds_the_released_attachments_that_the_wal_still_holds() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let [first, second] = ["first", "second"].map(|text| attach(&store, text));
    store.release_attachments(first.commit);
    store.close().unwrap();

    let closed = ClosedStore::lock(&fixture.dir, fixture.options.clone()).unwrap();
    let checked = closed.check(&()).unwrap();
    assert_eq!(checked.older_attachments().unwrap(), [first]);
    assert_eq!(checked.attachments(), [second]);
}
