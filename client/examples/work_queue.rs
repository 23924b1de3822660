//! Shares jobs among three workers, each of which takes one at a time.
//!
//! Run it with `cargo run -p mq-client --example work_queue`. `MQ_URL` names another broker.

use std::time::Duration;

use mq_client::{Connection, Consumer, Message, Queue};

#[tokio::main]
async fn main() -> mq_client::Result<()> {
    let url = std::env::var("MQ_URL").unwrap_or_else(|_| "mq://127.0.0.1".into());
    let connection = Connection::open(&url).await?;
    let channel = connection.channel().await?;
    channel.declare_queue(Queue::durable("naps")).await?;
    channel.set_prefetch(1).await?;
    let mut workers = tokio::task::JoinSet::new();
    for worker in 1..=3 {
        workers.spawn(work(worker, channel.consume("naps").await?));
    }
    for job in ["900", "100", "not a number", "300", "200", "100"] {
        channel.send(Message::new("naps", job)).await?;
    }
    println!("the jobs are stored; stop the workers with Ctrl-C");
    workers.join_all().await.into_iter().collect()
}

async fn work(worker: u32, mut jobs: Consumer) -> mq_client::Result<()> {
    while let Some(job) = jobs.recv().await? {
        let settled = match String::from_utf8_lossy(job.body()).parse() {
            Ok(millis) => {
                tokio::time::sleep(Duration::from_millis(millis)).await;
                println!("worker {worker} slept for {millis} ms");
                job.ack()
            }
            // Trying again would not help, so it is not requeued.
            Err(_) => job.reject(),
        };
        // After a reconnect the job is back in the queue, which is no reason to stop working.
        if let Err(error) = settled {
            eprintln!("worker {worker}: {error}");
        }
    }
    Ok(())
}
