//! A client that verifies every delivery, and settles each one separately.

use std::pin::pin;
use std::time::Duration;

use tokio::time::sleep;

use super::shared_stats::SharedStats;
use crate::error::Result;
use crate::transport::{Request, Transport};
use crate::verify::{Disposition, Order};

pub(super) async fn run<L: Transport>(shared: &SharedStats, id: u16) -> Result<()> {
    let mut transport: L = shared.connect(|_| {}).await?;
    let mut order = Order::new(&shared.plan, shared.plan.queues_of(id));
    let mut held = Vec::new();
    subscribe_and_start(shared, &mut transport, id).await?;
    let mut complete = pin!(shared.complete.wait());
    loop {
        take_deliveries(shared, &mut transport, &mut order, &mut held)?;
        if let Some(rate) = shared.plan.load.consume_rate {
            let due_us = shared.count.received.get() * 1_000_000 / u64::from(rate.get());
            sleep(Duration::from_micros(
                due_us.saturating_sub(shared.now_us()),
            ))
            .await;
        }
        tokio::select! {
            biased;
            woken = transport.wait() => woken?,
            () = &mut complete => break,
        }
    }
    release(&mut transport, &mut held)?;
    transport.close().await
}

pub(super) async fn subscribe_and_start(
    shared: &SharedStats,
    transport: &mut impl Transport,
    id: u16,
) -> Result<()> {
    let plan = &shared.plan;
    let queues = plan.queues_of(id).into_iter();
    let mut queues: Vec<_> = queues.map(|n| plan.queue(n)).collect();
    if plan.backlog_len() > 0 {
        // A backlog flows from the moment of subscribing, so the clock must be running.
        shared.await_start().await;
        return transport.subscribe(&queues, plan.load.prefetch).await;
    }
    transport.subscribe(&queues, plan.load.prefetch).await?;
    // The answer to any request shows that the subscriptions before it are in place.
    let last = queues.pop().map(Request::Count);
    transport.request(last.as_slice()).await?;
    shared.await_start().await;
    Ok(())
}

fn take_deliveries<L: Transport>(
    shared: &SharedStats,
    transport: &mut L,
    order: &mut Order,
    held: &mut Vec<L::Tag>,
) -> Result<()> {
    let load = &shared.plan.load;
    let now_us = shared.now_us();
    let (mut received, mut requeued) = (0, 0);
    let mut checker = shared.checker.lock();
    checker.set_most_sent(shared.count.sent.get());
    while let Some((tag, disposition)) = transport
        .next_delivery(|incoming| checker.check(&shared.content, order, &incoming, now_us))?
    {
        received += u64::from(disposition == Disposition::Counted);
        if disposition == Disposition::Requeue {
            requeued += 1;
            transport.settle(tag, true)?;
        } else if load.shuffle_acks > 0 {
            held.push(tag);
            if held.len() == usize::from(load.shuffle_acks) {
                release(transport, held)?;
            }
        } else if load.prefetch > 0 {
            transport.settle(tag, false)?;
        }
    }
    if received + requeued > 0 {
        shared.count.last_event_us.raise_to(now_us);
        shared.count.received.add(received);
        shared.count.requeued.add(requeued);
    }
    Ok(())
}

fn release<L: Transport>(transport: &mut L, held: &mut Vec<L::Tag>) -> Result<()> {
    fastrand::shuffle(held);
    held.drain(..)
        .try_for_each(|tag| transport.settle(tag, false))
}
