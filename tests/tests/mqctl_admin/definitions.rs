//! Exporting and importing definitions.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tempfile::TempDir;

use mq_tests::operator::start;

#[tokio::test]
async fn an_export_imports_elsewhere_however_it_was_saved() {
    let (broker, admin) = start();
    broker.client().await.queue("消息").await;
    admin
        .feed("declare user ann --tags management", b"secret")
        .await
        .unwrap();
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("definitions.json");
    fs::write(&file, "an older export, which anyone can read").unwrap();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    admin.run(&format!("export {}", file.display())).await;
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(text, admin.run("export").await);
    assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);

    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16] {
        let (broker, admin) = start();
        fs::write(&file, saved).unwrap();
        admin.run(&format!("import {}", file.display())).await;
        assert!(broker.client().await.has_queue("消息").await);
        admin.logged_in("ann:secret").run("status").await;
    }
}

#[tokio::test]
async fn one_virtual_host_is_copied_to_another() {
    let (broker, admin) = start();
    broker.client().await.queue("jobs").await;
    let vhost = br#"{"vhosts":[{"name":"a/b"}]}"#;
    admin.feed("import -", vhost).await.unwrap();
    admin
        .run("set permissions guest .* .* .* --vhost a/b")
        .await;
    let text = admin.run("export --vhost /").await;
    admin
        .feed("import - --vhost a/b", text.as_bytes())
        .await
        .unwrap();
    assert_eq!(
        admin.json("list queues --vhost a/b").await[0]["name"],
        "jobs"
    );
}

#[tokio::test]
async fn a_bad_import_names_its_fault() {
    let (_broker, admin) = start();
    for (text, fault) in [
        ("{\n\"queues\": [", "line 2"),
        ("", "no definitions"),
        (r#"{"queues":[{"name":"a","vhost":"x\ny"}]}"#, r"x\ny"),
    ] {
        let complaint = admin.feed("import -", text.as_bytes()).await.unwrap_err();
        assert!(complaint.contains(fault), "{complaint}");
    }
    admin
        .assert_fails("import missing.json", "cannot read missing.json")
        .await;
}
