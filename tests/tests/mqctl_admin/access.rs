//! Users, permissions and policies.

use serde_json::json;

use mq_tests::operator::start;

#[tokio::test]
async fn a_user_is_added_changed_and_deleted() {
    let (_broker, admin) = start();
    let password = "\u{feff}pä ss\r\nnot this\r\n".as_bytes();
    admin
        .feed("declare user a/b --tags monitoring", password)
        .await
        .unwrap();
    let user = admin.logged_in("a%2Fb:p%C3%A4%20ss");
    user.run("status").await;
    user.assert_fails("list users", "401").await;
    admin.assert_fails("declare user a/b", "exists").await;

    admin.run("set user a/b --tags administrator,x").await;
    let users = ["NAME TAGS", "a/b administrator,x", "guest administrator"];
    assert_eq!(user.table("list users").await, users);

    admin.feed("set user a/b --password", b"new").await.unwrap();
    user.assert_fails("status", "401").await;
    let user = admin.logged_in("a%2Fb:new");
    assert_eq!(user.table("list users").await, users);

    admin.run("delete user a/b").await;
    user.assert_fails("status", "401").await;
    admin.assert_fails("delete user a/b", "404").await;
}

#[tokio::test]
async fn no_user_comes_of_an_empty_password_or_a_mistyped_name() {
    let (_broker, admin) = start();
    admin
        .assert_fails("declare user ann", "the password is empty")
        .await;
    let changed = admin.feed("set user ann --password", b"secret\n").await;
    assert!(changed.unwrap_err().contains("404"));
    assert_eq!(
        admin.table("list users").await[1..],
        ["guest administrator"]
    );
}

#[tokio::test]
async fn permissions_are_set_and_deleted() {
    let (_broker, admin) = start();
    admin.feed("declare user ann", b"secret").await.unwrap();
    admin.run("set permissions ann ^a ^b .*").await;
    let all = ["/ ann ^a ^b .*", "/ guest .* .* .*"];
    assert_eq!(admin.table("list permissions --vhost /").await[1..], all);
    admin.assert_fails("set permissions ann ( b c", "400").await;
    admin
        .assert_fails("set permissions ann a b c --vhost gone", "gone")
        .await;
    admin.run("delete permissions ann").await;
    assert_eq!(admin.table("list permissions").await[1..], all[1..]);
}

#[tokio::test]
async fn a_policy_applies_to_its_queues_until_it_is_deleted() {
    let (broker, admin) = start();
    broker.client().await.queue("jobs").await;
    let policy = "set policy cap ^j max-length=5 overflow=reject-publish";
    admin
        .run(&format!("{policy} --apply-to queues --priority -2"))
        .await;
    assert_eq!(
        admin.table("list policies").await[1..],
        ["/ cap ^j queues -2 max-length=5,overflow=reject-publish"]
    );
    assert_eq!(
        admin.json("list queues").await[0]["effective_policy_definition"],
        json!({ "max-length": 5, "overflow": "reject-publish" })
    );
    admin
        .assert_fails("set policy cap ^j max-lenght=5", "max-lenght")
        .await;
    admin.run("delete policy cap").await;
    assert_eq!(admin.json("list policies").await, json!([]));
}
