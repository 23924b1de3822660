//! What each node says of the cluster, with and without a majority.

use mq_tests::operator::output;
use mq_tests::{Signal, eventually};

use crate::fixture::{http_get, is_ok};
use crate::machine::three;

const QUORUM_CRITICAL: &str = "/api/health/checks/node-is-quorum-critical";

#[track_caller]
fn assert_says(answer: &str, parts: &[&str]) {
    for part in parts {
        assert!(answer.contains(part), "{part} is not in {answer}");
    }
}

#[tokio::test]
async fn every_node_tells_the_truth_as_the_others_fail() {
    let ([mut a, b, mut c], _) = three().await;
    b.operator().run("cluster transfer a").await;
    for machine in [&a, &b, &c] {
        let status = async || machine.operator().table("cluster status").await;
        eventually("all are ready", async || {
            status().await[4] == "1 further node may fail"
        })
        .await;
        let rows = status().await;
        for (row, (node, role)) in
            rows[1..]
                .iter()
                .zip([(&a, "leader"), (&b, "follower"), (&c, "follower")])
        {
            let start = format!(
                "{} {role} {}",
                node.entry.replace('=', " "),
                env!("CARGO_PKG_VERSION")
            );
            assert!(row.starts_with(&start), "{row}");
        }
        assert!(is_ok(&machine.http, QUORUM_CRITICAL));
        assert_eq!(
            is_ok(&machine.http, "/api/health/checks/is-leader"),
            machine.name == "a"
        );
    }

    c.stop(Signal::KILL);
    eventually("b is critical", async || !is_ok(&b.http, QUORUM_CRITICAL)).await;
    assert_says(
        &http_get(&b.http, QUORUM_CRITICAL),
        &["503", "node c is down or behind"],
    );
    assert!(is_ok(&b.http, "/readyz"));

    a.stop(Signal::KILL);
    eventually("b is not ready", async || !is_ok(&b.http, "/readyz")).await;
    assert!(is_ok(&b.http, "/healthz") && is_ok(&b.http, "/"));
    let missing = "it does not hear a, c";
    let in_service = || http_get(&b.http, "/api/health/checks/is-in-service");
    eventually("b says what is missing", async || {
        in_service().contains(missing)
    })
    .await;
    assert_says(
        &http_get(&b.http, "/api/nodes/mq@a"),
        &[r#""running":false"#, r#""role":"unreachable""#],
    );
    assert_says(
        &http_get(&b.http, "/api/nodes/mq@b"),
        &[r#""running":true"#, "disk_free", "clock_skew_ms"],
    );
    assert_says(
        &http_get(&b.http, "/metrics"),
        &[
            "mq_cluster_has_leader 0",
            r#"mq_node_up{node="a"} 0"#,
            r#"mq_node_up{node="b"} 1"#,
        ],
    );
    let status = output(b.operator().spawn(&["cluster", "status"])).await;
    assert_eq!(status.status.code(), Some(3));
    assert_says(&String::from_utf8_lossy(&status.stderr), &[missing]);
    assert_says(
        &String::from_utf8_lossy(&status.stdout),
        &["unreachable", "refused"],
    );
}

#[tokio::test]
async fn a_follower_checks_logins_and_roles_itself() {
    let ([a, b, _c], _) = three().await;
    let operator = a.operator();
    operator.run("cluster transfer a").await;
    operator
        .feed("declare user watcher --tags monitoring", b"secret")
        .await
        .unwrap();
    let watcher = b.operator().logged_in("watcher:secret");
    eventually("b knows the user", async || {
        watcher.feed("cluster status", b"").await.is_ok()
    })
    .await;
    watcher
        .assert_fails("cluster remove c", "administrator")
        .await;
    assert!(
        b.operator()
            .logged_in("watcher:wrong")
            .feed("cluster status", b"")
            .await
            .is_err()
    );
}
