//! Empties the queue that the `publish` example fills, a few messages at a time.
//!
//! Run it with `cargo run -p mq-client --example pull`. `MQ_URL` names another broker.

use std::time::Duration;

use mq_client::Connection;

#[tokio::main]
async fn main() -> mq_client::Result<()> {
    let url = std::env::var("MQ_URL").unwrap_or_else(|_| "mq://127.0.0.1".into());
    let connection = Connection::open(&url).await?;
    let channel = connection.channel().await?;
    loop {
        let batch = channel.pull("archive", 4, Duration::from_secs(1)).await?;
        if batch.is_empty() {
            return connection.close().await;
        }
        for delivery in batch {
            println!("pulled: {}", String::from_utf8_lossy(delivery.body()));
            delivery.ack()?;
        }
    }
}
