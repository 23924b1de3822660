//! Asking where a message would go.

use lapin::ExchangeKind;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn each_exchange_on_the_way_says_what_it_would_do_and_nothing_is_sent() {
    let (fixture, client) = Fixture::start_with_client().await;
    let settings = json!({ "type": "direct", "arguments": { "alternate-exchange": "rest" } });
    fixture.guest.put("exchanges/%2F/front", settings);
    client.exchange("back", ExchangeKind::Fanout).await;
    client.link("front", "back", "Order").await;
    client.bound_queue("q", "back", "").await;
    let ask = |exchange: &str, key: &str| {
        let answer = fixture.guest.post(
            &format!("exchanges/%2F/{exchange}/route"),
            json!({ "routing_key": key }),
        );
        (
            column(&answer["queues"], "name"),
            column(&answer["hops"], "text"),
        )
    };
    let passes = "The direct exchange 'front' passes it to the exchange 'back'. The fanout exchange 'back' passes it to the queue 'q'.";
    assert_eq!(ask("front", "Order"), ("q".into(), passes.into()));
    let (queues, text) = ask("front", "order");
    assert_eq!(queues, "");
    assert!(
        text.contains("Their keys include 'Order'. Its alternate exchange 'rest' is missing"),
        "{text}"
    );
    client.exchange("rest", ExchangeKind::Fanout).await;
    assert!(
        ask("front", "order")
            .1
            .ends_with("The fanout exchange 'rest' has no bindings.")
    );
    assert_eq!(ask("amq.default", "q").0, "q");
    assert_eq!(
        ask("amq.default", "p").1,
        "The default exchange finds no queue named 'p'."
    );

    assert_eq!(client.ready("q").await, 0);
    assert_eq!(
        fixture.guest.get("exchanges/%2F/front")["message_stats"]["publish_in"],
        0
    );
    assert_eq!(
        fixture.guest.status("POST", "exchanges/%2F/gone/route"),
        404
    );
}
