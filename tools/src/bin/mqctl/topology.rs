//! The commands that declare, bind, purge and delete.

use mq_client::{Binding, Channel, Connection, DeleteIf, Exchange, Queue, Value};

use crate::cli::{Arguments, Attributes, Change, Declare, Delete, Route};
use crate::error::Result;
use crate::output::print;
use crate::queue_options::QueueOptions;

pub(crate) async fn declare(
    connection: &Connection,
    open_channel: impl AsyncFn() -> Result<Channel>,
    object: Declare,
) -> Result<()> {
    // A channel is opened only on demand, since the URL's virtual host may be the one to declare.
    match object {
        Declare::Vhost { name } => connection.declare_vhost(&name).await?,
        Declare::Queue {
            attributes,
            options,
        } => declare_queue(&open_channel().await?, attributes, options).await?,
        Declare::Exchange {
            attributes,
            kind,
            internal,
            delayed,
        } => {
            let channel = open_channel().await?;
            let mut exchange = exchange(attributes, kind, internal);
            if delayed {
                exchange = exchange.delayed();
            }
            channel.declare_exchange(exchange).await?;
        }
    }
    Ok(())
}

/// The protocol reports success for deleting what does not exist, so each object is looked up
/// first.
pub(crate) async fn delete(
    connection: &Connection,
    open_channel: impl AsyncFn() -> Result<Channel>,
    object: Delete,
) -> Result<()> {
    match object {
        Delete::Vhost { name } => {
            // An administrator may delete a virtual host without the permission to enter it.
            if let Err(error) = connection.channel_in(&name).await
                && error
                    .to_string()
                    .starts_with(&format!("vhost {name} not found"))
            {
                return Err(error.into());
            }
            connection.delete_vhost(&name).await?;
        }
        Delete::Queue {
            name,
            if_unused,
            if_empty,
        } => {
            let condition = match (if_unused, if_empty) {
                (false, false) => DeleteIf::Always,
                (true, false) => DeleteIf::Unused,
                (false, true) => DeleteIf::Empty,
                (true, true) => DeleteIf::UnusedAndEmpty,
            };
            let channel = open_channel().await?;
            channel.declare_queue(Queue::existing(&name)).await?;
            report_removed(channel.delete_queue(&name, condition).await?)?;
        }
        Delete::Exchange { name, if_unused } => {
            let channel = open_channel().await?;
            channel.declare_exchange(Exchange::existing(&name)).await?;
            if if_unused {
                channel.delete_exchange_if_unused(&name).await?;
            } else {
                channel.delete_exchange(&name).await?;
            }
        }
    }
    Ok(())
}

pub(crate) async fn change(channel: &Channel, change: Change) -> Result<()> {
    match change {
        Change::Bind(route) => Ok(channel.bind(binding(route)).await?),
        Change::Unbind(route) => Ok(channel.unbind_existing(binding(route)).await?),
        Change::Purge { queue } => report_removed(channel.purge(&queue).await?),
    }
}

async fn declare_queue(
    channel: &Channel,
    attributes: Attributes,
    options: QueueOptions,
) -> Result<()> {
    let mut queue = match (attributes.passive, attributes.transient) {
        (true, _) => Queue::existing(attributes.name),
        (false, true) => Queue::transient(attributes.name),
        (false, false) => Queue::durable(attributes.name),
    };
    if attributes.auto_delete {
        queue = queue.auto_delete();
    }
    let queue = options.add_to(queue);
    let queue = attributes.arguments.add_to(queue, Queue::argument);
    let found = channel.declare_queue(queue).await?;
    print(format_args!(
        "{}: {} messages, {} consumers",
        found.name, found.messages, found.consumers
    ))
}

fn exchange(attributes: Attributes, kind: String, internal: bool) -> Exchange {
    if attributes.passive {
        return Exchange::existing(attributes.name);
    }
    let mut exchange = Exchange::new(attributes.name, kind);
    if attributes.transient {
        exchange = exchange.transient();
    }
    if attributes.auto_delete {
        exchange = exchange.auto_delete();
    }
    if internal {
        exchange = exchange.internal();
    }
    attributes.arguments.add_to(exchange, Exchange::argument)
}

fn binding(route: Route) -> Binding {
    let binding = Binding::new(route.exchange, route.queue, route.key.unwrap_or_default());
    route.arguments.add_to(binding, Binding::argument)
}

fn report_removed(count: u64) -> Result<()> {
    print(format_args!("{count} messages removed"))
}

impl Arguments {
    fn add_to<T>(self, target: T, add: fn(T, &str, Value) -> T) -> T {
        self.arg
            .into_iter()
            .fold(target, |target, (name, value)| add(target, &name, value))
    }
}
