//! Takes deliveries from consumers, and puts them in forms that are easy to compare.

use futures_lite::StreamExt;
use lapin::Consumer;
use lapin::message::Delivery;

use crate::soon;

/// The consumer's next delivery, or `None` once it is cancelled.
pub async fn next(consumer: &mut Consumer) -> Option<Delivery> {
    let delivery = soon(consumer.next()).await;
    delivery
        .transpose()
        .expect("the consumer's channel is open")
}

/// The consumer's next `count` deliveries.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<Delivery> {
    let mut taken = Vec::new();
    for _ in 0..count {
        taken.push(next(consumer).await.expect("the consumer is running"));
    }
    taken
}

/// The bodies as one line, with a `*` after each redelivered one: `0* 1* 2`.
pub fn summary(deliveries: &[Delivery]) -> String {
    let word = |delivery: &Delivery| {
        let mark = if delivery.redelivered { "*" } else { "" };
        format!("{}{mark}", String::from_utf8_lossy(&delivery.data))
    };
    deliveries.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// The bodies as numbers, whether redelivered or not.
pub fn numbers(deliveries: &[Delivery]) -> Vec<u32> {
    let number = |delivery: &Delivery| String::from_utf8_lossy(&delivery.data).parse();
    deliveries
        .iter()
        .map(number)
        .collect::<Result<_, _>>()
        .expect("the bodies are numbers")
}
