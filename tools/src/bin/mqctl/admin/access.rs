//! Adds, changes and removes users, permissions and policies.

use std::io::{self, BufRead, BufReader, IsTerminal};

use serde_json::{Map, Value, json};
use ureq::http::{Method, StatusCode};

use super::Api;
use super::cli::{Addition, Removal, Setting};
use crate::error::{Error, Result};
use crate::lines;

pub(crate) fn add(api: &Api, Addition::User { name, tags }: Addition) -> Result<()> {
    // The API has one request for both adding and changing a user, and a mistake must not replace
    // someone's password.
    match api.get::<Value>(&["users", &name]) {
        Ok(_) => return Err(Error::UserExists(name)),
        Err(Error::Refused { status, .. }) if status == StatusCode::NOT_FOUND => {}
        Err(error) => return Err(error),
    }
    let user = json!({ "password": read_password()?, "tags": tags });
    api.change(Method::PUT, &["users", &name], user)
}

pub(super) fn set(api: &Api, setting: Setting) -> Result<()> {
    match setting {
        Setting::User {
            name,
            password,
            tags,
        } => {
            // Without this check, a mistyped name would add a user.
            api.get::<Value>(&["users", &name])?;
            let password = password.then(read_password).transpose()?;
            let user = json!({ "password": password, "tags": tags });
            api.change(Method::PUT, &["users", &name], user)
        }
        Setting::Permissions {
            user,
            configure,
            write,
            read,
        } => api.change(
            Method::PUT,
            &["permissions", api.vhost(), &user],
            json!({ "configure": configure, "write": write, "read": read }),
        ),
        Setting::Policy {
            name,
            pattern,
            definition,
            apply_to,
            priority,
        } => api.change(
            Method::PUT,
            &["policies", api.vhost(), &name],
            json!({
                "pattern": pattern,
                "definition": Map::from_iter(definition),
                "apply-to": apply_to,
                "priority": priority,
            }),
        ),
    }
}

pub(crate) fn remove(api: &Api, removal: Removal) -> Result<()> {
    let path: &[&str] = match &removal {
        Removal::User { name } => &["users", name],
        Removal::Permissions { user } => &["permissions", api.vhost(), user],
        Removal::Policy { name } => &["policies", api.vhost(), name],
    };
    api.change(Method::DELETE, path, "")
}

/// Reads a password. It is never taken from an argument, which other users and the shell's history
/// would see.
fn read_password() -> Result<String> {
    let read = if io::stdin().is_terminal() {
        prompt_twice()
    } else {
        first_line()
    };
    let password = read.map_err(|cause| Error::Input {
        name: "the password".to_owned(),
        cause,
    })?;
    if password.is_empty() {
        return Err(Error::Usage("the password is empty"));
    }
    Ok(password)
}

fn prompt_twice() -> io::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    if rpassword::prompt_password("Once more: ")? != password {
        return Err(io::Error::other("the two differ"));
    }
    Ok(password)
}

fn first_line() -> io::Result<String> {
    let line = BufReader::new(lines::decoded(io::stdin())).lines().next();
    line.unwrap_or(Ok(String::new()))
}
