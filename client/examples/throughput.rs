//! Measures how many messages a second go from one connection to another through a durable queue.
//!
//! Messages are persistent, at most 1,000 are unconfirmed, and each is checked and acknowledged.
//! Run it with `cargo run --release -p mq-client --example throughput -- [BYTES] [SECONDS]`.
//! `MQ_URL` names another broker.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mq_client::{Binding, Channel, DeleteIf, Exchange, Message, Options, Queue};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const NAME: &str = "throughput";
const KEY: &str = "k0.eu.order.paid";
const WINDOW: u16 = 1000;
/// The size of the number at the start of a body.
const STAMP: usize = 16;

/// Bodies that start with their number, and go on with random bytes that depend on it.
struct Bodies {
    noise: Vec<u8>,
    size: usize,
}

impl Bodies {
    const OFFSETS: usize = 1 << 20;

    fn new(size: usize) -> Self {
        let mut noise = vec![0; Self::OFFSETS + size];
        fastrand::fill(&mut noise);
        Self { noise, size }
    }

    fn parts(&self, number: u64) -> ([u8; STAMP], &[u8]) {
        let offset = number as usize * 4099 % Self::OFFSETS;
        (
            u128::from(number).to_be_bytes(),
            &self.noise[offset..][..self.size - STAMP],
        )
    }
}

fn main() -> Result<()> {
    let url = std::env::var("MQ_URL").unwrap_or_else(|_| "mq://127.0.0.1".into());
    let argument = |place, default| {
        std::env::args()
            .nth(place)
            .map_or(Ok(default), |a| a.parse())
    };
    let (size, seconds): (usize, _) = (argument(1, 1024)?.max(STAMP), argument(2, 3)?);
    let (bodies, time) = (Bodies::new(size), Duration::from_secs(seconds as u64));

    run(&url, declare)?;
    let start = Instant::now();
    // A thread for each side, as two programs would have.
    let (sent, received) = std::thread::scope(|scope| {
        let consumer = scope.spawn(|| run(&url, async |c| consume(c, &bodies).await));
        let sent = run(&url, async |c| publish(c, &bodies, start + time).await);
        (sent, consumer.join())
    });
    let (sent, (received, end)) = (sent?, received.map_err(|_| "the consumer panicked")??);
    run(&url, remove)?;
    if sent != received {
        return Err(format!("{sent} messages were sent, but {received} arrived").into());
    }
    let rate = sent as f64 / (end - start).as_secs_f64();
    println!("{sent} messages of {size} bytes, {rate:.0} a second");
    Ok(())
}

/// Does `work` on this thread, over a connection of its own.
fn run<T>(url: &str, work: impl AsyncFnOnce(&Channel) -> Result<T>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        let options = Options::new(url)?.reconnect(false);
        let connection = options.connect().await?;
        let outcome = work(&connection.channel().await?).await?;
        connection.close().await?;
        Ok(outcome)
    })
}

async fn declare(channel: &Channel) -> Result<()> {
    channel.declare_exchange(Exchange::direct(NAME)).await?;
    channel.declare_queue(Queue::durable(NAME)).await?;
    channel.purge(NAME).await?;
    Ok(channel.bind(Binding::new(NAME, NAME, KEY)).await?)
}

async fn remove(channel: &Channel) -> Result<()> {
    channel.delete_queue(NAME, DeleteIf::Always).await?;
    Ok(channel.delete_exchange(NAME).await?)
}

/// Ends with an empty message, and returns how many came before it.
async fn publish(channel: &Channel, bodies: &Bodies, deadline: Instant) -> Result<u64> {
    let (mut unconfirmed, mut body, mut sent) = (VecDeque::new(), Vec::new(), 0);
    while sent % 1024 != 0 || Instant::now() < deadline {
        if unconfirmed.len() == usize::from(WINDOW)
            && let Some(oldest) = unconfirmed.pop_front()
        {
            oldest.await?;
        }
        let (number, noise) = bodies.parts(sent);
        body.clear();
        body.extend_from_slice(&number);
        body.extend_from_slice(noise);
        let message = Message::new(KEY, &body).exchange(NAME).persistent(true);
        unconfirmed.push_back(channel.publish(message).await?);
        sent += 1;
    }
    for confirm in unconfirmed {
        confirm.await?;
    }
    channel.send(Message::new(KEY, "").exchange(NAME)).await?;
    Ok(sent)
}

/// Returns how many messages came, and when the last did.
async fn consume(channel: &Channel, bodies: &Bodies) -> Result<(u64, Instant)> {
    channel.set_prefetch(WINDOW).await?;
    let (mut consumer, mut received) = (channel.consume(NAME).await?, 0);
    while let Some(delivery) = consumer.recv().await? {
        let Some((number, noise)) = delivery.body().split_first_chunk() else {
            break;
        };
        if (*number, noise) != bodies.parts(received) {
            return Err(format!("message {received} is damaged or out of order").into());
        }
        delivery.ack()?;
        received += 1;
    }
    Ok((received, Instant::now()))
}
