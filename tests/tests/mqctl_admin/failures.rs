//! What `mqctl` says when the API cannot be used.

use mq_tests::Signal;

use crate::relay::Relay;
use mq_tests::operator::{outcome, start};

#[tokio::test]
async fn a_wrong_setting_is_named_and_no_password_is_shown() {
    let (mut broker, admin) = start();
    let api = &admin.api;
    for (operator, line, cause) in [
        (admin.logged_in("guest:hunter2"), "status".to_owned(), "401"),
        (
            admin.clone(),
            format!("status --api http://guest:hunter2@{api}"),
            "--url",
        ),
        (
            admin.clone(),
            format!("status --api {api}"),
            "http://HOST:PORT",
        ),
        (
            admin.clone(),
            format!("status --api https://{api}"),
            "cannot use the API",
        ),
        (admin.clone(), "export --vhost=".to_owned(), "is empty"),
        (
            admin.clone(),
            "status --ca-file Cargo.toml".to_owned(),
            "no PEM certificate",
        ),
    ] {
        let complaint = operator.feed(&line, b"").await.unwrap_err();
        assert!(
            complaint.contains(cause) && !complaint.contains("hunter2"),
            "{complaint}"
        );
    }
    broker.stop(Signal::TERM);
    admin.assert_fails("status", "--api or MQ_API").await;
}

#[tokio::test]
async fn an_answer_from_another_kind_of_server_is_not_printed() {
    let (relay, admin) = Relay::new().await;
    for (status, cause) in [("200 OK", "not the API's JSON"), ("502 Bad Gateway", "502")] {
        let child = admin.spawn(&["list", "queues"]);
        relay.answer(status, b"<html>\n</html>").await;
        let complaint = outcome(child).await.unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
}
