//! Prints the sports news that the `publish` example sends while this runs.
//!
//! Run it with `cargo run -p mq-client --example subscribe`. `MQ_URL` names another broker.

use mq_client::{Binding, Connection, Exchange, Queue};

#[tokio::main]
async fn main() -> mq_client::Result<()> {
    let url = std::env::var("MQ_URL").unwrap_or_else(|_| "mq://127.0.0.1".into());
    let connection = Connection::open(&url).await?;
    let channel = connection.channel().await?;
    let inbox = channel.declare_queue(Queue::temporary()).await?.name;
    channel.declare_exchange(Exchange::topic("news")).await?;
    channel
        .bind(Binding::new("news", &inbox, "sport.#"))
        .await?;

    let mut consumer = channel.consume(&inbox).await?;
    while let Some(delivery) = consumer.recv().await? {
        println!("{}", String::from_utf8_lossy(delivery.body()));
        if let Err(error) = delivery.ack() {
            eprintln!("{error}");
        }
    }
    Ok(())
}
