//! Paging, filtering, sorting and columns.

use serde_json::json;

use crate::fixture::*;

async fn start() -> Fixture {
    let (fixture, client) = Fixture::start_with_client().await;
    for (name, count) in [
        ("job.2", 10),
        ("mail", 2),
        ("job.1", 9),
        ("Jobless", 0),
        ("job.3", 1),
    ] {
        client.filled_queue(name, count).await;
    }
    fixture
}

#[tokio::test]
async fn pages_cut_the_filtered_list() {
    let fixture = start().await;
    let page = fixture
        .guest
        .get("queues/%2F?page=2&page_size=2&use_regex=true&name=%5Ejob%5C.");
    assert_eq!(column(&page["items"], "name"), "job.3");
    assert_fields(
        &page,
        json!({ "page": 2, "page_size": 2, "page_count": 2, "item_count": 1, "filtered_count": 3, "total_count": 5 }),
    );
    assert_fields(
        &fixture.guest.get("queues?page=1&name=none"),
        json!({ "items": [], "page_count": 0 }),
    );
    for query in [
        "page=0",
        "page=2",
        "page=x",
        "page=1&page_size=0",
        "page=1&page_size=501",
        "use_regex=true&name=(",
        "use_regex=maybe",
    ] {
        assert_eq!(
            fixture.guest.status("GET", &format!("queues?{query}")),
            400,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_list_is_filtered_and_sorted_as_the_query_says() {
    let fixture = start().await;
    for (query, names) in [
        ("", "Jobless job.1 job.2 job.3 mail"),
        ("name=JOB.&use_regex=", "job.1 job.2 job.3"),
        (
            "sort=name&sort_reverse=true",
            "mail job.3 job.2 job.1 Jobless",
        ),
        ("sort=message_bytes", "Jobless job.3 mail job.1 job.2"),
        ("sort=message_bytes_ready", "Jobless job.3 mail job.1 job.2"),
        ("sort=messages", "Jobless job.3 mail job.1 job.2"),
        (
            "sort=message_stats.publish&sort_reverse=True",
            "job.2 job.1 mail job.3 Jobless",
        ),
    ] {
        assert_eq!(
            column(&fixture.guest.get(&format!("queues/?{query}")), "name"),
            names
        );
    }
}

#[tokio::test]
async fn columns_keep_only_the_fields_named() {
    let fixture = start().await;
    let columns = "columns=name,message_stats.publish,unknown";
    let wanted = json!({ "name": "mail", "message_stats": { "publish": 2 } });
    assert_eq!(
        fixture.guest.get(&format!("queues/%2F/mail?{columns}")),
        wanted
    );
    assert_eq!(fixture.guest.get(&format!("queues?{columns}"))[4], wanted);
}

#[tokio::test]
async fn long_lists_are_whole_when_many_are_asked_for_at_once() {
    let fixture = Fixture::start();
    let names = || (0..1500).map(|n| format!("q{n:04}"));
    let queues = names().map(|name| json!({ "name": name, "durable": false }));
    let bindings = names().map(
        |name| json!({ "source": "amq.direct", "destination": name, "destination_type": "queue" }),
    );
    let file =
        json!({ "queues": queues.collect::<Vec<_>>(), "bindings": bindings.collect::<Vec<_>>() });
    fixture.guest.post("definitions/%2F", file);
    let guest = &fixture.guest;
    let expected = &names().collect::<Vec<_>>().join(" ");
    let lists = [
        ("queues", "name"),
        ("exchanges/%2F/amq.direct/bindings/source", "destination"),
    ];
    std::thread::scope(|scope| {
        for (path, field) in lists.repeat(3) {
            scope.spawn(move || assert_eq!(column(&guest.get(path), field), *expected));
        }
    });
    assert_eq!(guest.get("overview")["object_totals"]["queues"], 1500);
}

#[tokio::test]
async fn a_native_client_is_answered_when_a_large_vhost_is_gone() {
    let mut fixture = Fixture::start();
    fixture.user("admin", "administrator");
    let queues: Vec<_> = (0..1000)
        .map(|n| json!({ "vhost": "v", "name": n.to_string() }))
        .collect();
    fixture.guest.post(
        "definitions",
        json!({ "vhosts": [{ "name": "v" }], "queues": queues }),
    );
    let native = fixture.native("admin").await.unwrap();
    mq_tests::soon(native.delete_vhost("v")).await.unwrap();
    fixture.restart(mq_tests::Signal::KILL);
    assert_eq!(column(&fixture.guest.get("vhosts"), "name"), "/");
    assert_eq!(fixture.guest.get("queues"), json!([]));
}

#[tokio::test]
async fn a_native_connection_is_listed_in_the_virtual_hosts_of_its_channels() {
    let fixture = Fixture::start();
    fixture.user("ann", "");
    fixture.guest.put("vhosts/other", json!({}));
    let _channel = fixture.native_channel("ann").await;
    assert_eq!(
        column(
            &fixture.guest.get("vhosts/%2F/connections?search=ANN"),
            "vhost"
        ),
        "/"
    );
    assert_eq!(fixture.guest.get("vhosts/other/connections"), json!([]));
}
