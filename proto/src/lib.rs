//! Wire formats of the mq message broker.

pub mod native;
