//! Everything that a client can ask of the core, whatever its protocol.

use parking_lot::Mutex;

use super::admin::Administration;
use crate::core::api::*;
use crate::definitions::UserDefinition;

#[derive(Debug)]
pub(crate) struct Request<'a> {
    pub channel: ChannelNumber,
    pub token: Token,
    /// Success gets no reply.
    pub quiet: bool,
    pub command: Command<'a>,
}

#[derive(Debug)]
pub(crate) enum Command<'a> {
    /// Does nothing, and so is answered when all that came before it on its channel is.
    Ping,
    /// Fails with what the front end found wrong, in its turn.
    Refuse(BrokerError),
    /// Ends the connection, in its turn, after a fault that the front end cannot read past.
    Abort(BrokerError),
    CloseConnection,
    Administer(Box<Administration<'a>>),
    /// A new token for the connection, as the client has sent it. The connection's task verifies it, and
    /// puts [`Renew`](Self::Renew) in its place. It does nothing for a client that has a password.
    UpdateSecret(&'a [u8]),
    Renew(Box<UserDefinition>),

    OpenChannel {
        vhost: &'a str,
    },
    CloseChannel,
    /// The client has seen that the broker closed this channel.
    ForgetChannel,
    SetPrefetch {
        count: u16,
        whole_channel: bool,
    },

    DeclareExchange(Box<DeclareExchange<'a>>),
    DeleteExchange {
        name: &'a str,
        if_unused: bool,
    },
    DeclareQueue(Box<DeclareQueue<'a>>),
    DeleteQueue {
        name: &'a str,
        if_unused: bool,
        if_empty: bool,
    },
    Purge {
        queue: &'a str,
    },
    Bind(Box<Bind<'a>>),
    Unbind(Box<Bind<'a>>),
    /// Fails if there is no such binding.
    UnbindExisting(Box<Bind<'a>>),

    Publish(Message<'a>, Feedback),
    /// A message that did not arrive in one piece, or is large. The core stamps it in place.
    PublishEnvelope(Mutex<Envelope>, Feedback),
    /// Counts as a publish that was refused.
    RefusePublish(BrokerError),
    /// Asks for the outcomes of the channel's publishes since the last such request. The answer comes
    /// when they are stored, and holds up no other.
    Confirm,

    Consume(Box<Consume<'a>>),
    Cancel {
        tag: &'a str,
    },
    Pull(Pull<'a>),
    CancelPull {
        id: u64,
    },
    Settle(Tags, Settlement),
    /// Requeues all of the channel's unacknowledged deliveries.
    Recover,

    /// Answered with a page. The connection's next request waits for that.
    Browse(Box<Browse<'a>>),
    /// Does one batch, and is answered when that is stored.
    Redrive(Box<Redrive<'a>>),

    /// Notes that the channel uses confirms, which rules transactions out.
    SelectConfirms,
    Transact(Transact),
}
