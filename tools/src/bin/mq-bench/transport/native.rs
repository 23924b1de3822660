//! The native protocol, through the same client that applications use.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use mq_client::{
    Binding, Channel, Connection, Consumer, DIRECT_REPLY_TO, DeleteIf, Delivery, Exchange, Message,
    Properties, Queue, Subscription, Table, Value, code,
};

use super::{Confirm, Incoming, Outgoing, Request, Target, Template, Transport, includes};
use crate::error::{Error, Result};

/// The refusals for which AMQP would close the channel rather than nack.
const FATAL: [u32; 3] = [code::TOO_LARGE, code::ACCESS_REFUSED, code::NOT_FOUND];

pub(crate) struct Native {
    connection: Connection,
    channel: Channel,
    template: Template,
    properties: Option<Properties>,
    body: Vec<u8>,
    unconfirmed: VecDeque<mq_client::Confirm>,
    confirmed: u64,
    /// Consumers that had no delivery when last polled.
    idle: FuturesUnordered<Idle>,
    /// The consumer that is being read. It is read until it is empty, since making it idle again
    /// costs an allocation.
    busy: Option<(usize, Consumer)>,
    /// The delivery that woke the busy consumer.
    first: Option<Delivery>,
}

/// A future that returns a consumer and its index once the consumer has a delivery or has ended.
struct Idle(Option<(usize, Consumer)>);

impl Future for Idle {
    type Output = Result<(Option<(usize, Consumer)>, Delivery)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((_, consumer)) = &mut self.0 else {
            return Poll::Pending;
        };
        let delivery = std::task::ready!(poll_delivery(consumer, context))?;
        Poll::Ready(Ok((self.0.take(), delivery)))
    }
}

#[inline]
fn poll_delivery(consumer: &mut Consumer, context: &mut Context<'_>) -> Poll<Result<Delivery>> {
    consumer.poll_next_unpin(context).map(|item| match item {
        Some(delivery) => Ok(delivery?),
        None => Err(Error::Unexpected("cancelled a consumer".into())),
    })
}

impl Transport for Native {
    type Tag = Delivery;

    async fn open(target: &Target) -> Result<Self> {
        let connection = target.options.clone().connect().await?;
        Ok(Self {
            channel: connection.channel().await?,
            connection,
            template: Template::default(),
            properties: None,
            body: Vec::new(),
            unconfirmed: VecDeque::new(),
            confirmed: 0,
            idle: FuturesUnordered::new(),
            busy: None,
            first: None,
        })
    }

    fn is_relayed(&self) -> bool {
        self.connection.is_relayed()
    }

    async fn request(&mut self, requests: &[Request<'_>]) -> Result<u64> {
        let calls = requests.iter().map(|request| call(&self.channel, request));
        Ok(try_join_all(calls).await?.into_iter().sum())
    }

    async fn prepare(&mut self, template: Template) -> Result<()> {
        let properties = Properties {
            headers: Some(template.headers.clone()).filter(|table| !table.fields.is_empty()),
            reply_to: template.wants_reply.then(|| DIRECT_REPLY_TO.into()),
            ..Properties::default()
        };
        self.properties = (properties != Properties::default()).then_some(properties);
        self.template = template;
        Ok(())
    }

    #[inline]
    async fn publish(&mut self, outgoing: Outgoing<'_>) -> Result<()> {
        let body = match outgoing.body {
            [whole, []] | [[], whole] => whole,
            [start, rest] => {
                self.body.clear();
                self.body.extend_from_slice(start);
                self.body.extend_from_slice(rest);
                &self.body
            }
        };
        let mut message = Message::new(outgoing.key, body)
            .exchange(&self.template.exchange)
            .persistent(self.template.persistent)
            .delay(Duration::from_millis(outgoing.delay_ms.into()));
        if let Some(id) = outgoing.id {
            message = message.id(id);
        }
        if let Some(properties) = &self.properties {
            message = message.properties(properties);
        }
        let confirm = self.channel.publish(message).await?;
        if self.template.confirmed {
            self.unconfirmed.push_back(confirm);
        }
        Ok(())
    }

    #[inline]
    fn next_confirm(&mut self) -> Result<Option<Confirm>> {
        use mq_client::Error::{Refused, Unroutable};
        let stored = match self.unconfirmed.front_mut().and_then(|c| c.now_or_never()) {
            None => return Ok(None),
            Some(Ok(())) => true,
            Some(Err(error @ Refused { code, .. })) if FATAL.contains(&code) => {
                return Err(error.into());
            }
            Some(Err(Refused { .. } | Unroutable)) => false,
            Some(Err(error)) => return Err(error.into()),
        };
        self.unconfirmed.pop_front();
        self.confirmed += 1;
        Ok(Some(Confirm {
            number: self.confirmed,
            multiple: false,
            stored,
        }))
    }

    async fn subscribe(&mut self, queues: &[String], prefetch: u16) -> Result<()> {
        self.channel.set_prefetch(prefetch).await?;
        let calls = queues.iter().map(|queue| {
            self.channel.consume(match prefetch {
                0 => Subscription::new(queue).auto_ack(),
                _ => Subscription::new(queue),
            })
        });
        let consumers = try_join_all(calls).await?.into_iter().enumerate();
        self.idle.extend(consumers.map(Some).map(Idle));
        Ok(())
    }

    #[inline]
    fn next_delivery<T>(
        &mut self,
        inspect: impl FnOnce(Incoming<'_>) -> T,
    ) -> Result<Option<(Delivery, T)>> {
        let Some((subscription, consumer)) = &mut self.busy else {
            return Ok(None);
        };
        let delivery = match self.first.take() {
            Some(delivery) => delivery,
            None => match poll_delivery(consumer, &mut Context::from_waker(Waker::noop())) {
                Poll::Ready(delivery) => delivery?,
                Poll::Pending => {
                    self.idle.push(Idle(self.busy.take()));
                    return Ok(None);
                }
            },
        };
        let expected = &self.template.headers;
        let headers = delivery.properties().and_then(|all| all.headers.as_ref());
        let seen = inspect(Incoming {
            subscription: *subscription,
            redelivered: delivery.redelivered(),
            has_headers: headers.map_or(expected.fields.is_empty(), |h| includes(h, expected)),
            id: delivery.id().unwrap_or_default(),
            reply_to: delivery.reply_to().unwrap_or_default(),
            body: delivery.body(),
        });
        Ok(Some((delivery, seen)))
    }

    #[inline]
    fn settle(&mut self, delivery: Delivery, requeue: bool) -> Result<()> {
        if requeue {
            return Ok(delivery.nack()?);
        }
        Ok(delivery.ack()?)
    }

    /// The client writes from its own task, so yielding to that task is enough.
    async fn flush(&mut self) -> Result<()> {
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn wait(&mut self) -> Result<()> {
        poll_fn(|context| {
            // A confirm keeps its outcome, so `next_confirm` finds it again.
            let oldest = self.unconfirmed.front_mut();
            if self.busy.is_some() || oldest.is_some_and(|c| c.poll_unpin(context).is_ready()) {
                return Poll::Ready(Ok(()));
            }
            let Poll::Ready(Some(woken)) = self.idle.poll_next_unpin(context) else {
                return Poll::Pending;
            };
            let (consumer, delivery) = woken?;
            (self.busy, self.first) = (consumer, Some(delivery));
            Poll::Ready(Ok(()))
        })
        .await
    }

    async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }
}

async fn call(channel: &Channel, request: &Request<'_>) -> mq_client::Result<u64> {
    let done = match request {
        Request::DeclareExchange(name, kind, arguments) => {
            let exchange = with_all(Exchange::new(*name, *kind), arguments, Exchange::argument);
            channel.declare_exchange(exchange).await
        }
        Request::DeclareQueue(name, arguments) => {
            let queue = with_all(Queue::durable(name), arguments, Queue::argument);
            channel.declare_queue(queue).await.map(drop)
        }
        Request::DeleteExchange(name) => channel.delete_exchange(name).await,
        Request::DeleteQueue(name) => channel.delete_queue(name, DeleteIf::Always).await.map(drop),
        Request::Count(name) => {
            return Ok(channel.declare_queue(Queue::existing(name)).await?.messages);
        }
        Request::Bind(from, to, key) => channel.bind(Binding::new(*from, to, key)).await,
        Request::Unbind(from, to, key) => channel.unbind(Binding::new(*from, to, key)).await,
    };
    match (request, done) {
        (Request::DeleteExchange(_) | Request::DeleteQueue(_), Err(error))
            if error.code() == Some(code::NOT_FOUND) =>
        {
            Ok(0)
        }
        (_, done) => done.map(|()| 0),
    }
}

fn with_all<T>(mut declaration: T, arguments: &Table, set: impl Fn(T, &str, Value) -> T) -> T {
    for field in &arguments.fields {
        if let Some(value) = field.value.clone() {
            declaration = set(declaration, &String::from_utf8_lossy(&field.name), value);
        }
    }
    declaration
}
