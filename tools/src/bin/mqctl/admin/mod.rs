//! The commands that go through the broker's HTTP API.

pub(crate) mod access;
mod api;
mod backup;
pub(crate) mod cli;
mod cluster;
mod definitions;
mod listing;
mod migrate;
mod route;
mod status;
mod tail;
mod top;
mod why;

pub(crate) use api::Api;
use cli::Task;
use ureq::http::Method;

use crate::error::Result;

pub(crate) fn run(api: &Api, task: Task) -> Result<()> {
    match task {
        Task::Status(format) => status::show(api, format),
        Task::Health(format) => status::check_health(api, format),
        Task::List { kind, format } => listing::show(api, kind, format),
        Task::Why { queue, format } => why::show(api, &queue, format),
        Task::Route(question) => route::show(api, question),
        Task::Tail(options) => tail::run(api, &options),
        Task::Top(options) => top::run(api, &options),
        Task::Set(setting) => access::set(api, setting),
        Task::Close(cli::Close::Connection { name }) => {
            api.change(Method::DELETE, &["connections", &name], "")
        }
        Task::Export { file } => definitions::export(api, &file, api.chosen_vhost()),
        Task::Import { file } => definitions::import(api, &file, api.chosen_vhost()),
        Task::Migrate(options) => migrate::run(api, &options),
        Task::Cluster(task) => cluster::run(api, task),
        Task::Backup { dir } => backup::save(api, &dir),
    }
}
