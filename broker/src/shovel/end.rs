//! Connects a shovel's two ends, declares what they need, and keeps their heartbeats.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mq_proto::amqp::{Frame, Method, MethodId, RawTable, ReplyCode, Table};
use tokio::io::DuplexStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::amqp;
use crate::amqp_client::{CHANNEL, Error, Result, Uri, Wire};
use crate::connection_task::{PendingConnection, Socket};
use crate::definitions::{DeleteAfter, Grant, ParameterKey, Shovel, Uris};
use crate::driver::Driver;

/// The limit on connecting, logging in and declaring, and on closing.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const PIPE_BYTES: usize = 256 << 10;
/// The user of a connection to this broker.
const USER: &str = "amq.shovel";

impl Socket for DuplexStream {}

pub(super) struct End {
    pub wire: Wire,
    heartbeat: Option<Duration>,
    heard: Instant,
    /// Serves an end that is on this broker.
    _server: JoinSet<io::Result<()>>,
}

/// An end that delivers.
pub(super) struct Source {
    pub end: End,
    /// How many more messages to take; `None` for all.
    pub remaining: Option<u64>,
    /// The queue, if the shovel also ends when that is empty.
    pub until_empty: Option<String>,
}

pub(super) struct Connector<'a> {
    driver: &'a Arc<Driver>,
    shovel: &'a Shovel,
    name: String,
    /// How often the source and the destination have been tried, which picks the next URI of each.
    attempts: [usize; 2],
}

async fn within<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(ANSWER_TIME, work).await;
    outcome.unwrap_or(Err(Error::Unexpected("has not answered in 30 s")))
}

fn next_of<'a>(Uris(all): &'a Uris, attempts: &mut usize) -> &'a Uri {
    *attempts += 1;
    &all[(*attempts - 1) % all.len()]
}

pub(super) fn declaration<'a>(queue: &'a str, passive: bool, arguments: &'a [u8]) -> Method<'a> {
    Method::QueueDeclare {
        queue: queue.as_bytes(),
        passive,
        durable: !queue.is_empty(),
        exclusive: queue.is_empty(),
        auto_delete: false,
        no_wait: false,
        arguments: RawTable::new(arguments),
    }
}

impl<'a> Connector<'a> {
    pub(super) fn new(driver: &'a Arc<Driver>, key: &ParameterKey, shovel: &'a Shovel) -> Self {
        let name = format!("Shovel {}", key.name);
        Self {
            driver,
            shovel,
            name,
            attempts: [0; 2],
        }
    }

    pub(super) async fn destination(&mut self) -> Result<End> {
        let shovel = self.shovel;
        let uri = next_of(&shovel.dest_uri, &mut self.attempts[1]);
        within(async {
            let only_queue = shovel
                .dest_queue
                .as_deref()
                .filter(|_| shovel.dest_keep_route);
            let mut end = self.connect(uri, only_queue).await?;
            if let Some(queue) = &shovel.dest_queue {
                end.find_queue(queue, &shovel.dest_queue_args, shovel.dest_predeclared)
                    .await?;
            }
            let select = Method::ConfirmSelect { no_wait: false };
            end.wire
                .call(CHANNEL, select, MethodId::CONFIRM_SELECT_OK)
                .await?;
            Ok(end)
        })
        .await
    }

    /// `wanted` is given the queue's length, and says how many messages to take.
    pub(super) async fn source(
        &mut self,
        wanted: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<Source> {
        let shovel = self.shovel;
        let uri = next_of(&shovel.src_uri, &mut self.attempts[0]);
        within(async {
            let mut end = self.connect(uri, None).await?;
            let (queue, length) = match &shovel.src_queue {
                Some(queue) => {
                    end.find_queue(queue, &shovel.src_queue_args, shovel.src_predeclared)
                        .await?
                }
                None => end.declare("", false, &Table::new()).await?,
            };
            if let Some(exchange) = &shovel.src_exchange {
                let bind = Method::QueueBind {
                    queue: queue.as_bytes(),
                    exchange: exchange.as_bytes(),
                    routing_key: shovel
                        .src_exchange_key
                        .as_deref()
                        .unwrap_or_default()
                        .as_bytes(),
                    no_wait: false,
                    arguments: RawTable::EMPTY,
                };
                end.wire
                    .call(CHANNEL, bind, MethodId::QUEUE_BIND_OK)
                    .await?;
            }
            let remaining = wanted(length);
            if remaining != Some(0) {
                end.consume(&queue, shovel).await?;
            }
            let until_empty =
                matches!(shovel.src_delete_after, DeleteAfter::QueueLength).then_some(queue);
            Ok(Source {
                end,
                remaining,
                until_empty,
            })
        })
        .await
    }

    async fn connect(&self, uri: &Uri, only_queue: Option<&str>) -> Result<End> {
        let mut server = JoinSet::new();
        let mut wire = if uri.is_local() {
            let (near, mut far) = tokio::io::duplex(PIPE_BYTES);
            let user = Grant::internal(only_queue.map(Arc::from)).into_user(USER);
            let driver = self.driver.clone();
            server.spawn(async move {
                let pending = PendingConnection::internal(user, ANSWER_TIME, driver.clone());
                match amqp::open(driver.node(), &mut far, &pending).await? {
                    Some(task) => task.run(&driver, &mut far).await,
                    None => Ok(()),
                }
            });
            Wire::new(near)
        } else {
            uri.dial().await?
        };
        let login = uri.login(&self.name);
        let seconds = login.heartbeat_seconds;
        wire.log_in(login).await?;
        Ok(End {
            wire,
            heartbeat: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
            heard: Instant::now(),
            _server: server,
        })
    }
}

impl End {
    /// Returns the queue's name and length.
    async fn declare(
        &mut self,
        queue: &str,
        passive: bool,
        arguments: &Table,
    ) -> Result<(String, u64)> {
        declaration(queue, passive, &arguments.to_bytes()).encode(CHANNEL, self.wire.output());
        let answer = self.wire.answer(|method| match method {
            Method::QueueDeclareOk {
                queue,
                message_count,
                ..
            } => Some((
                String::from_utf8_lossy(queue).into_owned(),
                message_count.into(),
            )),
            _ => None,
        });
        answer.await
    }

    /// Declares a queue only if it is missing, since its arguments may differ.
    async fn find_queue(
        &mut self,
        queue: &str,
        arguments: &Table,
        must_exist: bool,
    ) -> Result<(String, u64)> {
        match self.declare(queue, true, &Table::new()).await {
            Err(Error::Refused { code, .. })
                if code == ReplyCode::NotFound as u16 && !must_exist =>
            {
                Method::ChannelCloseOk {}.encode(CHANNEL, self.wire.output());
                self.wire
                    .call(CHANNEL, Method::ChannelOpen {}, MethodId::CHANNEL_OPEN_OK)
                    .await?;
                self.declare(queue, false, arguments).await
            }
            found => found,
        }
    }

    async fn consume(&mut self, queue: &str, shovel: &Shovel) -> Result<()> {
        let qos = Method::BasicQos {
            prefetch_size: 0,
            prefetch_count: shovel.src_prefetch_count,
            global: false,
        };
        self.wire.call(CHANNEL, qos, MethodId::BASIC_QOS_OK).await?;
        let arguments = shovel.src_consumer_args.to_bytes();
        let consume = Method::BasicConsume {
            queue: queue.as_bytes(),
            consumer_tag: b"",
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: RawTable::new(&arguments),
        };
        self.wire
            .call(CHANNEL, consume, MethodId::BASIC_CONSUME_OK)
            .await
    }

    /// Sends the output, and waits for input. Without `reads`, it returns only if that fails.
    pub(super) async fn exchange(&mut self, reads: bool) -> Result<()> {
        if reads {
            self.wire.wait().await?;
            self.heard = Instant::now();
            return Ok(());
        }
        self.wire.send().await?;
        std::future::pending().await
    }

    /// Sends a heartbeat. Fails if the broker has been silent for too long while it was read.
    pub(super) fn beat(&mut self, reads: bool) -> Result<()> {
        let Some(interval) = self.heartbeat else {
            return Ok(());
        };
        if self.wire.output().is_empty() {
            Frame::HEARTBEAT.encode(self.wire.output());
        }
        if !reads {
            self.heard = Instant::now();
        }
        if self.heard.elapsed() > 3 * interval {
            return Err(Error::Unexpected("has missed its heartbeats"));
        }
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        within(self.wire.close()).await
    }
}
