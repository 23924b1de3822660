//! Wire formats of the mq message broker.
