//! Publishes news to a topic exchange, and waits for all the confirms at the end.
//!
//! Run it with `cargo run -p mq-client --example publish`. `MQ_URL` names another broker.

use mq_client::{Binding, Connection, Exchange, Message, Queue};

#[tokio::main]
async fn main() -> mq_client::Result<()> {
    let url = std::env::var("MQ_URL").unwrap_or_else(|_| "mq://127.0.0.1".into());
    let connection = Connection::open(&url).await?;
    let channel = connection.channel().await?;
    channel.declare_exchange(Exchange::topic("news")).await?;
    channel.declare_queue(Queue::durable("archive")).await?;
    channel.bind(Binding::new("news", "archive", "#")).await?;

    let mut confirms = Vec::new();
    for score in 1..=10 {
        let body = format!("the score is now {score}");
        let message = Message::new("sport.basketball", &body).exchange("news");
        confirms.push(channel.publish(message).await?);
    }
    for confirm in confirms {
        confirm.await?;
    }
    println!("10 messages are stored");
    connection.close().await
}
