//! Wire formats of the mq message broker.

pub mod amqp;
pub mod native;
