//! The commands that go through the broker's HTTP API.

pub(crate) mod access;
mod api;
mod backup;
pub(crate) mod cli;
mod cluster;
mod definitions;
mod listing;
mod status;

pub(crate) use api::Api;
use cli::Task;
use ureq::http::Method;

use crate::error::Result;

pub(crate) fn run(api: &Api, task: Task) -> Result<()> {
    match task {
        Task::Status(format) => status::show(api, format),
        Task::Health(format) => status::check_health(api, format),
        Task::List {
            kind,
            vhost,
            format,
        } => listing::show(api, kind, vhost.as_deref(), format),
        Task::Set(setting) => access::set(api, setting),
        Task::Close(cli::Close::Connection { name }) => {
            api.change(Method::DELETE, &["connections", &name], "")
        }
        Task::Export { file, vhost } => definitions::export(api, &file, vhost.as_deref()),
        Task::Import { file, vhost } => definitions::import(api, &file, vhost.as_deref()),
        Task::Cluster(task) => cluster::run(api, task),
        Task::Backup { dir } => backup::save(api, &dir),
    }
}
