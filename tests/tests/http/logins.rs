//! Passwords, the user `guest`, and requests that other sites' pages make.

use mq_tests::Signal;
use serde_json::json;

use crate::site::*;

#[test]
fn a_request_without_a_right_login_is_challenged() {
    let site = Site::start();
    let nobody = Api::anonymous(site.guest.address.clone());
    let strangers = [
        nobody.login("guest", "wrong"),
        nobody.login("none", ""),
        nobody.with("authorization", "Basic !"),
        nobody,
    ];
    for (stranger, path) in strangers
        .iter()
        .zip(["overview", "/metrics", "queues", "definitions"])
    {
        let response = stranger.send("GET", path, b"");
        assert_eq!(response.status(), 401);
        assert!(response.headers().contains_key("www-authenticate"));
    }
}

#[tokio::test]
async fn a_changed_password_stops_working_though_it_was_just_used() {
    let site = Site::start();
    site.user("ann", "management");
    site.guest.put("users/ann", json!({ "password": PASSWORD }));
    assert_eq!(site.guest.get("users/ann")["hashing_algorithm"], "argon2id");
    assert_eq!(site.admits("ann", "/").await, [true; 3]);
    site.guest
        .put("users/ann", json!({ "password": "nëw:one" }));
    assert_eq!(site.admits("ann", "/").await, [false; 3]);
    assert_eq!(
        site.guest.login("ann", "nëw:one").get("whoami")["name"],
        "ann"
    );
}

#[test]
fn a_user_without_a_password_cannot_log_in() {
    let site = Site::start();
    site.guest.put("users/ann", json!({ "tags": "management" }));
    site.guest
        .put("users/bob", json!({ "tags": "management", "password": "" }));
    for user in ["ann", "bob"] {
        assert_eq!(site.guest.login(user, "").status("GET", "whoami"), 401);
    }
}

#[test]
fn guest_is_refused_through_a_proxy_or_a_foreign_name() {
    let site = Site::start();
    let ann = site.user("ann", "management");
    for (name, value) in [
        ("host", "mq.example"),
        ("host", "localhost.example:1"),
        ("x-forwarded-for", "192.0.2.1"),
        ("forwarded", "for=192.0.2.1"),
    ] {
        assert_eq!(
            [&site.guest, &ann].map(|user| user.with(name, value).status("GET", "whoami")),
            [401, 200],
            "{value}"
        );
    }
    for host in ["localhost:1", "[::1]:1"] {
        site.guest.with("host", host).get("whoami");
    }
}

#[test]
fn a_page_of_another_site_changes_nothing() {
    let site = Site::start();
    site.guest.put("queues/%2F/q", json!({}));
    for (name, value) in [
        ("origin", "http://other.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        let page = site.guest.with(name, value);
        for (method, path) in [
            ("PUT", "queues/%2F/new"),
            ("DELETE", "queues/%2F/q"),
            ("POST", "queues/%2F/q/get"),
            ("POST", "definitions"),
        ] {
            assert_eq!(page.status(method, path), 403, "{value}: {method} {path}");
        }
        assert!(
            !page
                .send("GET", "queues", b"")
                .headers()
                .contains_key("access-control-allow-origin")
        );
    }
    assert_eq!(column(&site.guest.get("queues"), "name"), "q");
    site.guest
        .with("origin", &format!("http://{}", site.guest.address))
        .put("queues/%2F/q", json!({}));
    site.guest
        .with("sec-fetch-site", "same-origin")
        .delete("queues/%2F/q");
}

#[tokio::test]
async fn passwords_reach_neither_the_log_nor_the_disk() {
    let mut site = Site::start();
    site.user("ann", "management");
    site.guest.put("users/ann", json!({ "password": PASSWORD }));
    site.guest.post(
        "definitions",
        json!({ "users": [{ "name": "bob", "password": PASSWORD }] }),
    );
    for user in ["ann", "bob", "guest", "nobody"] {
        site.admits(user, "/").await;
    }
    site.broker.stop(Signal::TERM);
    let log = site.broker.log();
    assert!(log.contains("wrong user name or password"));
    for secret in [PASSWORD, "$argon2", "Basic ", &salted::<sha2::Sha256>()] {
        assert!(!log.contains(secret), "{secret}");
    }
    for (path, bytes) in site.broker.files() {
        assert!(
            !String::from_utf8_lossy(&bytes).contains(PASSWORD),
            "{path:?}"
        );
    }
}
