//! An AMQP 0-9-1 client built directly on the codec, because a general client would use more CPU
//! than the broker.

mod assembler;
mod encoder;

mod requests;

use std::time::Duration;

use mq_broker::amqp_client::{CHANNEL, Login, Terms, Wire, check_open};
use mq_client::Table;
use mq_proto::amqp::{self, FrameKind, Method, MethodId, RawTable};
use mq_proto::values::to_wire;
use tokio::net::TcpStream;

use super::{Confirm, Incoming, Outgoing, Request, Target, Template, Transport};
use crate::error::{Error, Result, within};
use assembler::Assembler;
use encoder::Encoder;

pub(crate) struct Amqp {
    wire: Wire,
    frame_max: u32,
    is_relayed: bool,
    timeout: Duration,
    encoder: Encoder,
    assembler: Assembler,
}

impl Amqp {
    async fn call(&mut self, channel: u16, method: Method<'_>, answer: MethodId) -> Result<()> {
        within(self.timeout, self.wire.call(channel, method, answer)).await
    }
}

async fn log_in(target: &Target) -> Result<(Wire, Terms)> {
    let dial = async {
        let socket = TcpStream::connect(&target.address).await?;
        socket.set_nodelay(true)?;
        Ok(match &target.tls {
            Some(tls) => Wire::new(tls.secure(socket).await?),
            None => Wire::new(socket),
        })
    };
    let mut wire = dial.await.map_err(Error::Socket)?;
    let login = Login {
        credentials: Some(target.options.credentials()),
        vhost: target.options.vhost(),
        name: "mq-bench",
        // A run that stands still is ended by its own time-out.
        heartbeat_seconds: 0,
    };
    let terms = wire.log_in(login).await?;
    Ok((wire, terms))
}

impl Transport for Amqp {
    type Tag = u64;

    async fn open(target: &Target) -> Result<Self> {
        let opened = within(target.timeout, log_in(target)).await;
        let (
            wire,
            Terms {
                frame_max,
                is_relayed,
            },
        ) = opened.map_err(|cause| Error::Connect {
            address: target.address.clone(),
            cause: cause.into(),
        })?;
        Ok(Self {
            wire,
            frame_max,
            is_relayed,
            timeout: target.timeout,
            encoder: Encoder::new(Template::default(), frame_max)?,
            assembler: Assembler::default(),
        })
    }

    fn is_relayed(&self) -> bool {
        self.is_relayed
    }

    async fn request(&mut self, requests: &[Request<'_>]) -> Result<u64> {
        let encode = |request| requests::encode(request, self.wire.output());
        let answers: Result<Vec<_>> = requests.iter().map(encode).collect();
        let mut messages = 0;
        for id in answers? {
            let answer = self.wire.answer(|method| match method {
                Method::QueueDeclareOk { message_count, .. } => Some(message_count),
                other => (other.id() == id).then_some(0),
            });
            messages += u64::from(within(self.timeout, answer).await?);
        }
        Ok(messages)
    }

    async fn prepare(&mut self, template: Template) -> Result<()> {
        if template.confirmed {
            let select = Method::ConfirmSelect { no_wait: false };
            self.call(CHANNEL, select, MethodId::CONFIRM_SELECT_OK)
                .await?;
        }
        self.assembler.expected_headers = template.headers.clone();
        self.encoder = Encoder::new(template, self.frame_max)?;
        Ok(())
    }

    #[inline]
    async fn publish(&mut self, message: Outgoing<'_>) -> Result<()> {
        self.encoder.encode(message, self.wire.output());
        Ok(())
    }

    fn next_confirm(&mut self) -> Result<Option<Confirm>> {
        while let Some(frame) = self.wire.next_frame()? {
            if frame.kind != FrameKind::Method {
                continue;
            }
            let method = Method::decode(frame.payload)?;
            if let Method::BasicAck {
                delivery_tag,
                multiple,
            }
            | Method::BasicNack {
                delivery_tag,
                multiple,
                ..
            } = method
            {
                return Ok(Some(Confirm {
                    number: delivery_tag,
                    multiple,
                    stored: method.id() == MethodId::BASIC_ACK,
                }));
            }
            check_open(&method)?;
        }
        Ok(None)
    }

    async fn subscribe(&mut self, queues: &[String], prefetch: u16) -> Result<()> {
        let qos = Method::BasicQos {
            prefetch_size: 0,
            prefetch_count: prefetch,
            global: false,
        };
        self.call(CHANNEL, qos, MethodId::BASIC_QOS_OK).await?;
        for (place, queue) in queues.iter().enumerate() {
            // Sent with `no_wait`, since deliveries from the first queues would arrive between the
            // answers.
            Method::BasicConsume {
                queue: queue.as_bytes(),
                consumer_tag: place.to_string().as_bytes(),
                no_local: false,
                no_ack: prefetch == 0,
                exclusive: false,
                no_wait: true,
                arguments: RawTable::EMPTY,
            }
            .encode(CHANNEL, self.wire.output());
        }
        Ok(())
    }

    #[inline]
    fn next_delivery<T>(
        &mut self,
        inspect: impl FnOnce(Incoming<'_>) -> T,
    ) -> Result<Option<(u64, T)>> {
        self.assembler.next(&mut self.wire, inspect)
    }

    #[inline]
    fn settle(&mut self, delivery_tag: u64, requeue: bool) -> Result<()> {
        let out = self.wire.output();
        let multiple = false;
        if requeue {
            Method::BasicReject {
                delivery_tag,
                requeue,
            }
            .encode(CHANNEL, out)
        } else {
            Method::BasicAck {
                delivery_tag,
                multiple,
            }
            .encode(CHANNEL, out)
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(self.wire.flush().await?)
    }

    async fn wait(&mut self) -> Result<()> {
        Ok(self.wire.wait().await?)
    }

    async fn close(mut self) -> Result<()> {
        within(self.timeout, self.wire.close()).await
    }
}

fn encode_table(table: &Table) -> Result<Vec<u8>> {
    let table =
        amqp::Table::try_from(&to_wire::table(table.clone())).map_err(mq_client::Error::from)?;
    Ok(table.to_bytes())
}
