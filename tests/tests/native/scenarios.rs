//! End-to-end scenarios, from publishing to what is left on the disk.

use std::thread;
use std::time::Duration;

use mq_client::Mechanism::{Both, Pull, Push};
use mq_client::*;
use mq_tests::{Broker, Signal, bytes_under, eventually, soon};
use tokio::runtime::Runtime;

use crate::calls::*;

/// Runs `work` on two threads that share a connection, each with a channel in its own virtual host.
fn in_both_hosts(broker: &Broker, work: impl AsyncFn(Channel, &str) + Sync) {
    let runtime = Runtime::new().unwrap();
    let connection = runtime.block_on(connect(broker));
    let in_host = async |host| {
        connection.declare_vhost(host).await.unwrap();
        work(connection.channel_in(host).await.unwrap(), host).await;
    };
    thread::scope(|scope| {
        scope.spawn(|| runtime.block_on(in_host("host1")));
        scope.spawn(|| runtime.block_on(in_host("host2")));
    });
    runtime.block_on(connection.close()).unwrap();
}

fn news(host: &str) -> Vec<String> {
    (0..10).map(|number| format!("{host}-{number}")).collect()
}

async fn publish_news(channel: Channel, host: &str) {
    declare_exchange(&channel, Exchange::topic("news")).await;
    for (queue, key) in [("queue1", "news.sport.#"), ("queue2", "news.*.zhang")] {
        declare(&channel, queue).await;
        bind(&channel, "news", queue, key).await;
    }
    for body in news(host) {
        let message = Message::new("news.sport.basketball", &body).exchange("news");
        send(&channel, message.persistent(true).mechanism(Push)).await;
    }
}

async fn pull_news(channel: Channel, host: &str) {
    assert_eq!(
        line(&pull_all(&channel, "queue1").await),
        news(host).join(" ")
    );
    assert_eq!(line(&pull_all(&channel, "queue2").await), "");
}

#[test]
fn two_threads_on_one_connection_publish_and_pull_in_their_own_hosts() {
    let broker = Broker::start_native();
    in_both_hosts(&broker, publish_news);
    in_both_hosts(&broker, pull_news);
}

#[test]
fn both_hosts_keep_their_messages_through_a_restart() {
    let mut broker = Broker::start_native();
    in_both_hosts(&broker, publish_news);
    broker.restart(Signal::TERM);
    in_both_hosts(&broker, pull_news);
}

#[tokio::test]
async fn with_a_subscriber_attached_pull_messages_arrive_only_as_they_are_pulled() {
    let (_broker, channel) = start().await;
    let mut subscriber = channel.consume("q").await.unwrap();
    fill(&channel, Pull, 0..3).await;
    for number in 0..3 {
        // A pull message that was pushed would come before this one.
        fill(&channel, Both, ["marker"]).await;
        assert_eq!(line(&take(&mut subscriber, 1).await), "marker");
        assert_eq!(
            line(&channel.pull("q", 1, LONG).await.unwrap()),
            number.to_string()
        );
    }
}

#[tokio::test]
async fn a_subscriber_and_a_puller_that_race_get_each_message_exactly_once() {
    const COUNT: u32 = 3000;
    let (broker, channel) = start().await;
    let (pushed_to, puller) = (open(&broker).await, open(&broker).await);
    pushed_to.set_prefetch(10).await.unwrap();
    let mut subscriber = pushed_to.consume("q").await.unwrap();
    let (sender, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let arrive = |pulled: bool, delivery: Delivery| {
        let number: u32 = str::from_utf8(delivery.body()).unwrap().parse().unwrap();
        sender.send((number, pulled)).unwrap();
        delivery.ack().unwrap();
    };
    let mut seen = Vec::new();
    tokio::select! {
        _ = async { loop { arrive(false, take(&mut subscriber, 1).await.remove(0)) } } => {}
        _ = async { loop { puller.pull("q", 10, LONG).await.unwrap().into_iter().for_each(|got| arrive(true, got)) } } => {}
        () = async {
            fill(&channel, Both, 0..COUNT).await;
            while seen.len() < COUNT as usize {
                soon(arrivals.recv_many(&mut seen, usize::MAX)).await;
            }
        } => {}
    }
    seen.sort_unstable();
    assert!(seen.iter().map(|(number, _)| *number).eq(0..COUNT));
    assert!(seen.iter().any(|(_, pulled)| *pulled) && seen.iter().any(|(_, pulled)| !pulled));
    pushed_to.close().await.and(puller.close().await).unwrap();
    assert!(arrivals.is_empty());
    assert_eq!(inspect(&channel, "q").await.unwrap().messages, 0);
}

#[tokio::test]
async fn what_a_killed_consumer_process_held_goes_to_the_next_in_order() {
    let (broker, channel) = start().await;
    // No pipe takes the first body whole, so the process prints and acknowledges nothing.
    fill(&channel, Both, ["0".repeat(2 << 20)]).await;
    fill(&channel, Both, 1..5).await;
    let mut process = crate::mqctl::command(&broker, "consume q").spawn().unwrap();
    let all_held = async || inspect(&channel, "q").await.unwrap().messages == 0;
    eventually("the process holds them all", all_held).await;
    process.kill().await.unwrap();

    let got = take(&mut channel.consume("q").await.unwrap(), 5).await;
    assert_eq!((got[0].body().len(), got[0].redelivered()), (2 << 20, true));
    assert_eq!(line(&got[1..]), "1* 2* 3* 4*");
}

#[tokio::test]
async fn a_broker_killed_under_a_publisher_fails_its_calls_and_is_found_again() {
    let (mut broker, _channel) = start().await;
    let connection = options(&broker)
        .timeout(Duration::from_secs(3))
        .connect()
        .await
        .unwrap();
    let channel = connection.channel().await.unwrap();
    declare(&channel, "idle").await;
    let mut consumer = channel.consume("q").await.unwrap();
    fill(&channel, Both, ["before"]).await;

    let mut confirms = Vec::new();
    let (pulled, ()) = tokio::join!(biased; channel.pull("idle", 1, LONG), async {
        // Nothing in here yields, so all of these are pending at the kill.
        for _ in 0..100 {
            confirms.push(channel.publish(Message::new("q", "pending")).await.unwrap());
        }
        broker.stop(Signal::KILL);
    });
    assert!(matches!(pulled, Err(Error::Unknown(_))), "{pulled:?}");
    for confirm in confirms {
        assert!(matches!(soon(confirm).await, Err(Error::Unknown(_))));
    }
    let unsent = soon(channel.send(Message::new("q", "unsent"))).await;
    assert!(matches!(unsent, Err(Error::NotSent(_))), "{unsent:?}");

    broker.start_again(Broker::ANY_PORT);
    eventually("the client is back", async || {
        connection.status() == Status::Connected
    })
    .await;
    fill(&channel, Both, ["after"]).await;
    let got = line(&take(&mut consumer, 2).await);
    assert_eq!(got.trim_end_matches('*'), "before* after");
}

#[tokio::test]
async fn an_exchange_declared_as_fanout_and_again_as_topic_is_refused() {
    let (_broker, channel) = start().await;
    declare_exchange(&channel, Exchange::fanout("e")).await;
    let again = channel.declare_exchange(Exchange::topic("e")).await;
    assert_refused(again, 406, "received 'topic' but current is 'fanout'");
    declare_exchange(&channel, Exchange::fanout("e")).await;
}

#[tokio::test]
async fn a_drained_queue_gives_its_disk_space_back_with_no_restart() {
    const COUNT: usize = 64;
    let (broker, channel) = start().await;
    // The log beside this directory has a fixed size, and is reused.
    let used = || bytes_under(&broker.data_dir().join("queues"));
    fill(
        &channel,
        Both,
        std::iter::repeat_n("x".repeat(256 << 10), COUNT),
    )
    .await;
    eventually("the queue has files", async || used() > 8 << 20).await;
    let drained = take(&mut channel.consume("q").await.unwrap(), COUNT).await;
    drained.into_iter().try_for_each(Delivery::ack).unwrap();
    eventually("the space is back", async || used() == 0).await;
}

/// Kills the broker, which keeps its catalog locked, and counts the bindings in there. A start
/// brings the catalog up to date.
fn stored_bindings(broker: &mut Broker) -> u32 {
    broker.restart(Signal::KILL);
    broker.stop(Signal::KILL);
    let catalog = rusqlite::Connection::open(broker.data_dir().join("catalog.sqlite")).unwrap();
    let count = catalog.query_row("SELECT count(*) FROM bindings", [], |row| row.get(0));
    count.unwrap()
}

#[tokio::test]
async fn a_deleted_queue_leaves_no_binding_in_memory_or_in_sqlite() {
    let mut broker = Broker::start_native();
    // A client that reconnects would declare it all again.
    let connection = options(&broker).reconnect(false).connect().await.unwrap();
    let channel = connection.channel().await.unwrap();
    declare_exchange(&channel, Exchange::topic("e")).await;
    for (exchange, queue, key) in [
        ("e", "q", "a"),
        ("e", "q", "#"),
        ("amq.direct", "q", "a"),
        ("amq.fanout", "other", ""),
    ] {
        declare(&channel, queue).await;
        bind(&channel, exchange, queue, key).await;
    }
    assert_eq!(stored_bindings(&mut broker), 4);

    broker.start_again(Broker::ANY_PORT);
    let channel = open(&broker).await;
    channel.delete_queue("q", DeleteIf::Always).await.unwrap();
    declare(&channel, "q").await;
    for exchange in ["e", "amq.direct"] {
        let sent = channel.send(Message::new("a", "").exchange(exchange)).await;
        assert!(matches!(sent, Err(Error::Unroutable)));
    }
    assert_eq!(stored_bindings(&mut broker), 1);
}
