//! Maps each AMQP method to a command of the core.

use mq_proto::amqp::{Method, MethodId, RawTable, ReplyCode};

use crate::core::{
    Bind, BrokerError, Command, Consume, DeclareExchange, DeclareQueue, Pull, Settlement, Tags,
    Target, Token, Transact,
};

/// Names and tags are UTF-8. The routing keys of messages need not be.
pub(super) fn text(bytes: &[u8]) -> Result<&str, BrokerError> {
    str::from_utf8(bytes)
        .map_err(|_| BrokerError::new(ReplyCode::FrameError, "Malformed UTF-8 in shortstr"))
}

/// The command for a method on channel 0.
pub(super) fn connection_command(method: Method<'_>) -> Result<Command<'_>, BrokerError> {
    match method {
        Method::ConnectionClose { .. } => Ok(Command::CloseConnection),
        Method::ConnectionUpdateSecret { new_secret, .. } => Ok(Command::UpdateSecret(new_secret)),
        _ => Err(BrokerError::new(
            ReplyCode::ChannelError,
            "unexpected method in connection state running",
        )),
    }
}

/// The command for a method on any other channel, and whether its success goes unanswered.
#[inline]
pub(super) fn channel_command<'a>(
    method: Method<'a>,
    vhost: &'a str,
) -> Result<(Command<'a>, bool), BrokerError> {
    let answered = |command| Ok((command, false));
    match method {
        Method::BasicAck {
            delivery_tag,
            multiple,
        } => Ok((settle(delivery_tag, multiple, Settlement::Ack), true)),
        Method::BasicNack {
            delivery_tag,
            multiple,
            requeue,
        } => {
            let how = refusing(requeue, Settlement::Requeue);
            Ok((settle(delivery_tag, multiple, how), true))
        }
        Method::BasicReject {
            delivery_tag,
            requeue,
        } => Ok((
            settle(delivery_tag, false, refusing(requeue, Settlement::Fail)),
            true,
        )),
        Method::BasicGet { queue, no_ack } => answered(Command::Pull(Pull {
            id: 0,
            queue: text(queue)?,
            count: 1,
            wait_ms: 0,
            auto_ack: no_ack,
        })),
        Method::BasicConsume {
            queue,
            consumer_tag,
            no_ack,
            exclusive,
            no_wait,
            arguments,
            no_local: _,
        } => {
            let consume = Consume {
                queue: text(queue)?,
                tag: text(consumer_tag)?,
                auto_ack: no_ack,
                exclusive,
                arguments: arguments.decode()?,
            };
            Ok((Command::Consume(consume.into()), no_wait))
        }
        Method::BasicCancel {
            consumer_tag,
            no_wait,
        } => {
            let tag = text(consumer_tag)?;
            Ok((Command::Cancel { tag }, no_wait))
        }
        // Some clients answer the broker's own `basic.cancel`.
        Method::BasicCancelOk { .. } => Ok((Command::Ping, true)),
        Method::BasicQos {
            prefetch_size: 0,
            prefetch_count,
            global,
        } => answered(Command::SetPrefetch {
            count: prefetch_count,
            whole_channel: global,
        }),
        Method::BasicQos { prefetch_size, .. } => Err(BrokerError::not_implemented(format_args!(
            "prefetch_size!=0 ({prefetch_size})"
        ))),
        Method::BasicRecover { requeue: true } => answered(Command::Recover),
        Method::BasicRecoverAsync { requeue: true } => Ok((Command::Recover, true)),
        Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
            Err(BrokerError::not_implemented("requeue=false"))
        }

        Method::ChannelOpen {} => answered(Command::OpenChannel { vhost }),
        Method::ChannelClose { .. } => answered(Command::CloseChannel),
        Method::ChannelCloseOk {} => Ok((Command::ForgetChannel, true)),
        Method::ChannelFlow { active: true } | Method::AccessRequest { .. } => {
            answered(Command::Ping)
        }
        Method::ChannelFlow { active: false } => Err(BrokerError::not_implemented("active=false")),
        Method::ConfirmSelect { no_wait } => Ok((Command::SelectConfirms, no_wait)),
        Method::TxSelect {} => answered(Command::Transact(Transact::Select)),
        Method::TxCommit {} => answered(Command::Transact(Transact::Commit)),
        Method::TxRollback {} => answered(Command::Transact(Transact::Rollback)),

        Method::ExchangeDeclare {
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        } => {
            let declare = DeclareExchange {
                name: text(exchange)?,
                kind: text(kind)?,
                passive,
                durable,
                auto_delete,
                internal,
                arguments: arguments.decode()?,
            };
            Ok((Command::DeclareExchange(declare.into()), no_wait))
        }
        Method::ExchangeDelete {
            exchange,
            if_unused,
            no_wait,
        } => {
            let name = text(exchange)?;
            Ok((Command::DeleteExchange { name, if_unused }, no_wait))
        }
        Method::ExchangeBind {
            destination,
            source,
            routing_key,
            no_wait,
            arguments,
        } => {
            let destination = Target::Exchange(text(destination)?);
            let binding = bind(source, destination, routing_key, arguments)?;
            Ok((Command::Bind(binding), no_wait))
        }
        Method::ExchangeUnbind {
            destination,
            source,
            routing_key,
            no_wait,
            arguments,
        } => {
            let destination = Target::Exchange(text(destination)?);
            let binding = bind(source, destination, routing_key, arguments)?;
            Ok((Command::Unbind(binding), no_wait))
        }

        Method::QueueDeclare {
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            no_wait,
            arguments,
        } => {
            let declare = DeclareQueue {
                name: text(queue)?,
                passive,
                durable,
                exclusive,
                auto_delete,
                arguments: arguments.decode()?,
            };
            Ok((Command::DeclareQueue(declare.into()), no_wait))
        }
        Method::QueueDelete {
            queue,
            if_unused,
            if_empty,
            no_wait,
        } => {
            let delete = Command::DeleteQueue {
                name: text(queue)?,
                if_unused,
                if_empty,
            };
            Ok((delete, no_wait))
        }
        Method::QueuePurge { queue, no_wait } => {
            let queue = text(queue)?;
            Ok((Command::Purge { queue }, no_wait))
        }
        Method::QueueBind {
            queue,
            exchange,
            routing_key,
            no_wait,
            arguments,
        } => {
            let destination = Target::Queue(text(queue)?);
            let binding = bind(exchange, destination, routing_key, arguments)?;
            Ok((Command::Bind(binding), no_wait))
        }
        Method::QueueUnbind {
            queue,
            exchange,
            routing_key,
            arguments,
        } => {
            let destination = Target::Queue(text(queue)?);
            let binding = bind(exchange, destination, routing_key, arguments)?;
            answered(Command::Unbind(binding))
        }
        _ => Err(BrokerError::new(
            ReplyCode::CommandInvalid,
            "unimplemented method",
        )),
    }
}

#[inline]
fn settle(tag: u64, multiple: bool, settlement: Settlement) -> Command<'static> {
    let tags = match (tag, multiple) {
        (0, true) => Tags::All,
        (_, true) => Tags::Through(tag),
        (_, false) => Tags::Each(tag..tag.saturating_add(1)),
    };
    Command::Settle(tags, settlement)
}

fn refusing(requeue: bool, how: Settlement) -> Settlement {
    if requeue { how } else { Settlement::Reject }
}

fn bind<'a>(
    source: &'a [u8],
    destination: Target<'a>,
    key: &'a [u8],
    arguments: RawTable<'_>,
) -> Result<Box<Bind<'a>>, BrokerError> {
    Ok(Box::new(Bind {
        source: text(source)?,
        destination,
        key: text(key)?.as_bytes(),
        arguments: arguments.decode()?,
    }))
}

/// A request's token is its method, which is all that a reply or a close has to name.
pub(super) fn token(method: MethodId) -> Token {
    Token(u64::from(method.class) << 16 | u64::from(method.method))
}

pub(super) fn method_of(token: Token) -> MethodId {
    MethodId {
        class: (token.0 >> 16) as u16,
        method: token.0 as u16,
    }
}
