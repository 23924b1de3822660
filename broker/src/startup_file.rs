//! The file of definitions that a broker imports at its start.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::blocking::blocking;
use crate::core::{Administration, Import, ImportMode};
use crate::definitions::{
    Component, Definitions, ParameterDefinition, ParameterKey, Password, UserDefinition,
    VhostDefinition,
};
use crate::driver::Driver;
use crate::http::definitions_file::{self, FILE_HASH, MAX_BYTES};
use crate::{Bootstrap, Error};

pub(crate) struct StartupFile {
    path: PathBuf,
    definitions: Definitions,
    /// A cluster stores it once it has imported the file.
    hash: ParameterDefinition,
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Config(format!(
        "cannot use the definitions in {}: {problem}",
        path.display()
    ))
}

impl StartupFile {
    /// Fails unless a new broker would take the whole file. It blocks.
    pub(crate) fn read(path: &Path, bootstrap: &Bootstrap) -> Result<Self, Error> {
        if path
            .metadata()
            .is_ok_and(|file| file.len() > MAX_BYTES as u64)
        {
            return Err(unusable(path, format_args!("it is over {MAX_BYTES} bytes")));
        }
        let bytes = std::fs::read(path).map_err(|cause| unusable(path, cause))?;
        let (mut definitions, passwords) =
            definitions_file::read_saved(&bytes).map_err(|problem| unusable(path, problem))?;
        for (index, password) in passwords {
            definitions.users[index].password = Password::new(password.as_bytes());
        }

        // The file may refer to what the broker creates by itself.
        let mut checked = definitions.clone();
        if bootstrap.administrator.is_some() || checked.users.is_empty() {
            checked.users.push(UserDefinition::new(
                bootstrap.first_name(),
                Password::none(),
                ["administrator"],
            ));
            checked.vhosts.splice(
                ..0,
                bootstrap.vhost.as_deref().map(|name| VhostDefinition {
                    name: name.into(),
                    default_queue_type: None,
                }),
            );
        }
        Import::check_alone(checked).map_err(|error| unusable(path, error.reason))?;

        let hash = BASE64_STANDARD.encode(Sha256::digest(&bytes));
        let hash = ParameterKey::new(Component::Global, ["", "", FILE_HASH]).with(hash.into());
        Ok(Self {
            path: path.to_owned(),
            definitions,
            hash,
        })
    }

    pub(crate) fn has_users(&self) -> bool {
        !self.definitions.users.is_empty()
    }

    /// Fails if the file contradicts what the broker has.
    pub(crate) async fn import(&self, driver: &Arc<Driver>) -> Result<(), Error> {
        let definitions = self.definitions.clone();
        let import = blocking(|| Import::new(definitions, ImportMode::All)).await;
        let imported = driver.administer(Administration::Import(import)).await;
        imported.map_err(|error| unusable(&self.path, error.reason))
    }

    /// For a cluster's leader. A failover must neither undo later changes, nor stop the next leader.
    pub(crate) async fn import_if_changed(&self, driver: &Arc<Driver>) {
        if driver.view(|core| core.parameter(&self.hash.key) == Some(&self.hash.value)) {
            return;
        }
        if let Err(error) = self.import(driver).await {
            tracing::error!(%error, "serving without the file of definitions");
        } else if let Ok(request) = Administration::put_parameter(self.hash.clone()) {
            _ = driver.administer(request).await;
        }
    }
}
