//! Maps each native request to a command of the core.

use mq_proto::amqp::{ReplyCode, Table};
use mq_proto::native::{self, MessageState, Request, TagRange, check_name};

use crate::core::{
    Administration, Bind, BrokerError, Browse, ChannelNumber, Command, Consume, DeclareExchange,
    DeclareQueue, Pull, Redrive, Settlement, State, Tags, Target, Transact,
};
use crate::definitions::VhostDefinition;

const EXCHANGE: &str = "exchange name";
const QUEUE: &str = "queue name";
const TAG: &str = "consumer tag";
const VHOST: &str = "virtual host name";

/// The command for any request but a publish, which becomes one command for each message.
pub(super) fn command(request: &Request) -> Result<Command<'_>, BrokerError> {
    let (_, channel_id) = request.ids().unwrap_or_default();
    let command = match request {
        Request::CloseConnection(_) => Command::CloseConnection,
        Request::DeclareVhost(vhost) => {
            let vhost = VhostDefinition {
                name: name(VHOST, &vhost.name)?.into(),
                default_queue_type: None,
            };
            Command::Administer(Administration::PutVhost(vhost).into())
        }
        Request::DeleteVhost(vhost) => {
            Command::Administer(Administration::DeleteVhost(name(VHOST, &vhost.name)?).into())
        }
        Request::UpdateSecret(update) => Command::UpdateSecret(update.secret.as_bytes()),
        Request::Login(_) => return Err(out_of_place(request)),
        _ => return check_channel(channel_id).and_then(|()| channel_command(request)),
    };
    match channel_id {
        0 => Ok(command),
        _ => Err(BrokerError::new(
            ReplyCode::ChannelError,
            format_args!("{} belongs on channel 0", request.type_name()),
        )),
    }
}

pub(super) fn check_channel(id: u32) -> Result<(), BrokerError> {
    match ChannelNumber::try_from(id) {
        Ok(1..) => Ok(()),
        _ => Err(BrokerError::new(
            ReplyCode::ChannelError,
            format_args!("channel id {id} is outside 1 to {}", ChannelNumber::MAX),
        )),
    }
}

fn channel_command(request: &Request) -> Result<Command<'_>, BrokerError> {
    Ok(match request {
        Request::Ack(ack) => Command::Settle(tags(&ack.ranges)?, Settlement::Ack),
        Request::Nack(nack) => {
            let how = match (nack.requeue, nack.failed) {
                (true, true) => Settlement::Fail,
                (true, false) => Settlement::Requeue,
                (false, _) => Settlement::Reject,
            };
            Command::Settle(tags(&nack.ranges)?, how)
        }
        Request::Pull(pull) => Command::Pull(Pull {
            id: pull.request_id,
            queue: name(QUEUE, &pull.queue)?,
            count: count("a pull's count", pull.count, 1)?,
            wait_ms: pull.wait_ms,
            auto_ack: pull.auto_ack,
        }),
        Request::CancelPull(cancel) => Command::CancelPull { id: cancel.pull_id },
        Request::Consume(consume) => Command::Consume(Box::new(Consume {
            queue: name(QUEUE, &consume.queue)?,
            tag: name(TAG, &consume.consumer_tag)?,
            auto_ack: consume.auto_ack,
            exclusive: consume.exclusive,
            arguments: table(&consume.arguments)?,
        })),
        Request::Cancel(cancel) => Command::Cancel {
            tag: name(TAG, &cancel.consumer_tag)?,
        },
        Request::SetPrefetch(prefetch) => Command::SetPrefetch {
            count: count("a prefetch", prefetch.count, 0)?,
            whole_channel: false,
        },
        Request::EnableTransactions(_) => Command::Transact(Transact::Select),
        Request::Commit(_) => Command::Transact(Transact::Commit),
        Request::Rollback(_) => Command::Transact(Transact::Rollback),
        Request::OpenChannel(open) => Command::OpenChannel {
            vhost: name(VHOST, &open.vhost)?,
        },
        Request::CloseChannel(_) => Command::CloseChannel,
        Request::DeclareExchange(declare) => Command::DeclareExchange(Box::new(DeclareExchange {
            name: name(EXCHANGE, &declare.name)?,
            kind: name("exchange type", &declare.r#type)?,
            passive: declare.passive,
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            internal: declare.internal,
            arguments: table(&declare.arguments)?,
        })),
        Request::DeleteExchange(delete) => Command::DeleteExchange {
            name: name(EXCHANGE, &delete.name)?,
            if_unused: delete.if_unused,
        },
        Request::DeclareQueue(declare) => Command::DeclareQueue(Box::new(DeclareQueue {
            name: name(QUEUE, &declare.name)?,
            passive: declare.passive,
            durable: declare.durable,
            exclusive: declare.exclusive,
            auto_delete: declare.auto_delete,
            arguments: table(&declare.arguments)?,
        })),
        Request::DeleteQueue(delete) => Command::DeleteQueue {
            name: name(QUEUE, &delete.name)?,
            if_unused: delete.if_unused,
            if_empty: delete.if_empty,
        },
        Request::Purge(purge) => Command::Purge {
            queue: name(QUEUE, &purge.queue)?,
        },
        Request::Browse(browse) => Command::Browse(Box::new(Browse {
            source: target("a browse reads", &browse.queue, &browse.exchange)?,
            state: state(browse.state)?,
            cursor: &browse.cursor,
            count: browse.count,
        })),
        Request::Redrive(redrive) => Command::Redrive(Box::new(Redrive {
            queue: name(QUEUE, &redrive.queue)?,
            to: redrive.to.as_ref().map(|to| name(QUEUE, to)).transpose()?,
            limit: redrive.limit,
            filter: table(&redrive.filter)?,
            dry_run: redrive.dry_run,
            cursor: &redrive.cursor,
        })),
        Request::Bind(bind) => Command::Bind(binding(&bind.binding)?),
        Request::Unbind(unbind) if unbind.must_exist => {
            Command::UnbindExisting(binding(&unbind.binding)?)
        }
        Request::Unbind(unbind) => Command::Unbind(binding(&unbind.binding)?),
        _ => return Err(out_of_place(request)),
    })
}

fn out_of_place(request: &Request) -> BrokerError {
    BrokerError::new(
        ReplyCode::CommandInvalid,
        format_args!("{} is out of place", request.type_name()),
    )
}

fn name<'a>(what: &'static str, name: &'a str) -> Result<&'a str, native::Error> {
    check_name(what, name).map(|()| name)
}

fn count(what: &str, count: u32, least: u16) -> Result<u16, BrokerError> {
    let narrowed = u16::try_from(count).ok().filter(|&count| count >= least);
    narrowed.ok_or_else(|| {
        BrokerError::precondition(format_args!(
            "{what} of {count} is outside {least} to {}",
            u16::MAX
        ))
    })
}

fn table(arguments: &Option<native::Table>) -> Result<Table, native::Error> {
    arguments.as_ref().map_or(Ok(Table::new()), Table::try_from)
}

fn state(number: i32) -> Result<State, native::Error> {
    match MessageState::try_from(number) {
        Ok(MessageState::Ready) => Ok(State::Ready),
        Ok(MessageState::Unacked) => Ok(State::Unacked),
        Ok(MessageState::Delayed) => Ok(State::Delayed),
        Err(_) => Err(native::Error::OutOfRange("state")),
    }
}

fn target<'a>(what: &str, queue: &'a str, exchange: &'a str) -> Result<Target<'a>, BrokerError> {
    match (queue, exchange) {
        (_, "") => Ok(Target::Queue(name(QUEUE, queue)?)),
        ("", _) => Ok(Target::Exchange(name(EXCHANGE, exchange)?)),
        _ => Err(BrokerError::precondition(format_args!(
            "{what} a queue or an exchange, not both"
        ))),
    }
}

fn binding(binding: &Option<native::Binding>) -> Result<Box<Bind<'_>>, BrokerError> {
    let binding = binding.as_ref();
    let binding = binding.ok_or(native::Error::OutOfRange("binding"))?;
    check_name("binding key", &binding.key)?;
    let queue = &binding.queue;
    let exchange = &binding.destination_exchange;
    let destination = target("a binding leads to", queue, exchange)?;
    Ok(Box::new(Bind {
        source: name(EXCHANGE, &binding.exchange)?,
        destination,
        key: &binding.key,
        arguments: table(&binding.arguments)?,
    }))
}

fn tags(ranges: &[TagRange]) -> Result<Tags, BrokerError> {
    let half_open = |&TagRange { first, last }: &TagRange| {
        if first <= last {
            Ok(first..last.saturating_add(1))
        } else {
            Err(BrokerError::precondition(format_args!(
                "the range of tags from {first} to {last} runs backwards"
            )))
        }
    };
    match ranges {
        [range] => half_open(range).map(Tags::Each),
        _ => Ok(Tags::Listed(
            ranges.iter().map(half_open).collect::<Result<_, _>>()?,
        )),
    }
}
