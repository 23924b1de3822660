//! Adding, replacing, restarting and removing nodes, under load.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mq_client::{Channel, Message, Options, Queue};
use mq_tests::operator::Operator;
use mq_tests::{Signal, TIMEOUT, eventually, soon};

use crate::machine::{Machine, join, peers, three};

/// How many publishes may be unconfirmed.
const WINDOW: usize = 50;

/// A publisher of the numbers from 0 on, which resends what a failover has left unconfirmed.
#[derive(Default)]
struct Ledger {
    confirmed: AtomicU64,
    longest_pause_ms: AtomicU64,
    is_done: AtomicBool,
}

impl Ledger {
    async fn publish(self: Arc<Self>, channel: Channel) {
        let mut confirms = VecDeque::new();
        let mut last = Instant::now();
        let mut sent = 0_u64;
        while !(confirms.is_empty() && self.is_done.load(Relaxed)) {
            while confirms.len() < WINDOW && !self.is_done.load(Relaxed) {
                let body = format!("{sent:0100}");
                confirms.push_back(channel.publish(Message::new("jobs", &body)).await.unwrap());
                sent += 1;
            }
            if let Some(confirm) = confirms.pop_front() {
                confirm.await.unwrap();
                self.confirmed.fetch_add(1, Relaxed);
            }
            let pause = std::mem::replace(&mut last, Instant::now()).elapsed();
            self.longest_pause_ms
                .fetch_max(pause.as_millis() as u64, Relaxed);
        }
    }

    /// Waits for further confirms, and prints the longest wait for one since the last step.
    async fn end_step(&self, step: &str) {
        let goal = self.confirmed.load(Relaxed) + 10 * WINDOW as u64;
        eventually("confirms go on", async || {
            self.confirmed.load(Relaxed) > goal
        })
        .await;
        println!("{step}: {} ms", self.longest_pause_ms.swap(0, Relaxed));
    }

    /// The queue must hold each confirmed number once, in order.
    async fn audit(&self, channel: &Channel) {
        let confirmed = self.confirmed.load(Relaxed);
        let jobs = channel
            .declare_queue(Queue::existing("jobs"))
            .await
            .unwrap();
        assert_eq!(jobs.messages, confirmed);
        let mut consumer = channel.consume("jobs").await.unwrap();
        for number in 0..confirmed {
            let delivery = soon(consumer.recv()).await.unwrap().unwrap();
            assert_eq!(delivery.body(), format!("{number:0100}").as_bytes());
            delivery.ack().unwrap();
        }
        println!("{confirmed} messages");
    }
}

async fn voters(operator: &Operator) -> String {
    let cluster = operator.json("cluster status").await;
    let nodes = cluster["nodes"].as_array().unwrap();
    assert_eq!(cluster["voters"], nodes.len());
    nodes
        .iter()
        .map(|node| node["name"].as_str().unwrap())
        .collect()
}

/// With `--nocapture` it prints the longest pause of each step.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn one_node_becomes_three_then_five_then_three_and_stores_each_message_once() {
    let mut machines = ["a", "b", "c", "d", "e", "b"].map(Machine::new);
    let operator = Operator::at(&join(&machines, |machine| &machine.http));
    machines[0].start("");
    let options = Options::new(&format!(
        "mq://{}",
        join(&machines, |machine| &machine.native)
    ));
    let options = options.unwrap().resend_unconfirmed(true).timeout(TIMEOUT);
    let connection = options.connect().await.unwrap();
    let channel = connection.channel().await.unwrap();
    let jobs = Queue::durable("jobs").deduplication_window(Duration::from_secs(3600));
    channel.declare_queue(jobs).await.unwrap();
    let ledger = Arc::<Ledger>::default();
    let publisher = tokio::spawn(ledger.clone().publish(channel.clone()));
    ledger.end_step("one node").await;

    let founders = peers(&machines[..3]);
    machines[1].start(&founders);
    machines[2].start(&founders);
    machines[0].stop(Signal::TERM);
    machines[0].start(&founders);
    for machine in &machines[..3] {
        machine.await_ready().await;
    }
    ledger.end_step("three nodes").await;

    let five = peers(&machines[..5]);
    for machine in &mut machines[3..5] {
        machine.start(&five);
        operator
            .run(&format!("cluster add {}", machine.entry))
            .await;
    }
    assert_eq!(voters(&operator).await, "abcde");
    ledger.end_step("five nodes").await;

    operator.run("cluster transfer b").await;
    machines[1].stop(Signal::KILL);
    machines.swap(1, 5);
    let five = peers(&machines[..5]);
    machines[1].start(&five);
    operator
        .run(&format!("cluster add {}", machines[1].entry))
        .await;
    assert_eq!(voters(&operator).await, "abcde");
    ledger.end_step("the leader's machine replaced").await;

    for machine in &mut machines[..5] {
        operator
            .run(&format!("cluster transfer {}", machine.name))
            .await;
        ledger.end_step("a transfer").await;
        assert!(machine.stop(Signal::TERM).success());
        machine.start(&five);
        machine.await_ready().await;
        ledger.end_step("the leader restarted").await;
    }

    operator.run("cluster transfer a").await;
    for index in [0, 2] {
        operator
            .run(&format!("cluster remove {}", machines[index].name))
            .await;
        assert!(machines[index].stop(Signal::TERM).success());
    }
    assert_eq!(voters(&operator).await, "bde");
    ledger.end_step("three nodes").await;

    ledger.is_done.store(true, Relaxed);
    publisher.await.unwrap();
    ledger.audit(&channel).await;
}

#[tokio::test]
async fn a_founder_with_much_data_serves_before_the_others_have_it() {
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(Machine::new);
    c.start("");
    for _ in 0..3 {
        c.add_job(&vec![7; 8 << 20]).await;
    }
    c.stop(Signal::TERM);
    let peers = peers([&a, &b, &c]);
    for machine in [&mut a, &mut b, &mut c] {
        machine.start(&peers);
    }
    c.process().await_log("this node is the only voter").await;
    assert_eq!(c.add_job(b"more").await, 3);
    a.await_ready().await;
    b.await_ready().await;
    c.stop(Signal::KILL);
    assert_eq!(a.add_job(b"more").await, 4);
}

#[tokio::test]
async fn a_wrong_order_is_refused_with_its_reason() {
    let ([a, b, mut c], founders) = three().await;
    let operator = b.operator();
    let mut d = Machine::new("d");
    let add = format!("cluster add {}", d.entry);
    operator.assert_fails(&add, "it must be running").await;
    d.start("");
    d.stop(Signal::TERM);
    d.start(&format!("{founders},{}", d.entry));
    operator
        .assert_fails(&add, "node d has data of its own")
        .await;
    operator
        .assert_fails(&add.replace("d=", "e="), "this is node d")
        .await;
    operator
        .assert_fails("cluster remove d", "has no node named")
        .await;

    operator.run("cluster transfer a").await;
    c.stop(Signal::KILL);
    eventually("c is missed", async || {
        a.operator()
            .run("cluster status")
            .await
            .contains("unreachable")
    })
    .await;
    operator
        .assert_fails("cluster remove b", "since c is down or behind")
        .await;
    operator
        .assert_fails("cluster transfer c", "it is not reachable")
        .await;
    operator.run("cluster remove c").await;
    operator.run("cluster remove a").await;
    operator
        .assert_fails("cluster remove b", "node b is the only voter")
        .await;
    assert_eq!(b.add_job(b"alone").await, 0);
}

#[tokio::test]
async fn a_client_with_several_addresses_goes_to_the_leader() {
    let (machines, _) = three().await;
    let url = format!("mq://{}", join(&machines, |machine| &machine.native));
    for leader in &machines {
        leader
            .operator()
            .run(&format!("cluster transfer {}", leader.name))
            .await;
        // A leader that is slow to answer is passed over.
        eventually("it is not relayed", async || {
            !mq_client::Connection::open(&url)
                .await
                .unwrap()
                .is_relayed()
        })
        .await;
    }
    let follower = mq_client::Connection::open(&format!("mq://{}", machines[0].native)).await;
    assert!(follower.unwrap().is_relayed());
}
