//! A survivor becomes the start of a new cluster.

use std::process::Command;

use mq_tests::{Signal, eventually, mq_fsck};

use crate::fixture::{is_ok, wipe};
use crate::machine::{Machine, three};

fn recover(machine: &Machine, flags: &[&str]) -> Result<String, String> {
    let output = Command::new(mq_fsck())
        .arg("recover")
        .arg(machine.directory.path())
        .args(flags)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

#[tokio::test]
async fn a_recovered_survivor_keeps_its_data_grows_again_and_fences_the_old_nodes() {
    let ([mut a, mut b, mut c], peers) = three().await;
    // With c away, b must have whatever is confirmed.
    a.operator().run("cluster transfer a").await;
    c.stop(Signal::KILL);
    a.add_job(b"first").await;
    a.add_job(b"second").await;
    a.stop(Signal::KILL);
    assert!(recover(&b, &[]).unwrap_err().contains("in use"));
    b.stop(Signal::KILL);

    assert!(
        recover(&b, &["--dry-run"])
            .unwrap()
            .contains("Nothing was changed")
    );
    b.start(&peers);
    b.process().await_log("reaches no majority").await;
    b.stop(Signal::TERM);
    assert!(
        recover(&b, &[])
            .unwrap()
            .contains("confirmed since is lost")
    );
    b.start(&peers);
    assert_eq!(b.add_job(b"third").await, 2);

    a.spawn(&peers);
    assert!(!a.process().wait().success());
    // It stays fenced, though the new cluster is out of its reach.
    b.stop(Signal::TERM);
    a.spawn(&peers);
    assert!(!a.process().wait().success());
    assert!(
        a.process()
            .log()
            .contains("has been replaced by `mq-fsck recover`")
    );

    b.start(&peers);
    for machine in [&mut a, &mut c] {
        wipe(machine.directory.path());
        machine.start(&peers);
        b.operator()
            .run(&format!("cluster add {}", machine.entry))
            .await;
    }
    b.stop(Signal::KILL);
    eventually("a has a leader", async || is_ok(&a.http, "/api/overview")).await;
    assert_eq!(a.add_job(b"fourth").await, 3);
}

#[tokio::test]
async fn the_data_of_a_single_broker_is_not_recovered() {
    let mut alone = Machine::new("a");
    alone.start("");
    alone.stop(Signal::TERM);
    assert!(
        recover(&alone, &[])
            .unwrap_err()
            .contains("is not the directory of a cluster's node")
    );
    alone.start("");
}
