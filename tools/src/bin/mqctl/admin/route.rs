//! Asks where a message would go.

use clap::Args;
use serde_json::{Map, Value, json};

use super::Api;
use super::api::exchange_name;
use super::cli::Format;
use crate::error::{Error, Result};
use crate::output::{cell, items, print};

#[derive(Args)]
pub(crate) struct Route {
    /// The exchange; '' is the default one
    exchange: String,
    /// The routing key
    #[arg(default_value = "")]
    key: String,
    /// Add a header; a VALUE that is JSON keeps its type
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = mq_tools::fields::parse_json_pair)]
    header: Vec<(String, Value)>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn show(api: &Api, route: Route) -> Result<()> {
    let path = [
        "exchanges",
        api.vhost(),
        exchange_name(&route.exchange),
        "route",
    ];
    let question = json!({ "routing_key": route.key, "properties": { "headers": Map::from_iter(route.header) } });
    let answer: Value = api.post(&path, &question)?;
    if route.format.json {
        print(&answer)?;
    } else {
        for hop in items(&answer["hops"]) {
            print(cell(&hop["text"]))?;
        }
        for queue in items(&answer["queues"]) {
            let remark = if queue["full"] == true {
                ", which is full and would refuse it"
            } else {
                ""
            };
            print(format_args!("-> {}{remark}", cell(&queue["name"])))?;
        }
    }
    if answer["routed"] == true {
        Ok(())
    } else {
        Err(Error::Unroutable)
    }
}
