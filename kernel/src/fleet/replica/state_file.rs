//! The file that keeps unrecorded usage across a restart.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fleet::error::FleetError;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    format: u32,
    backlogs: T,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// `fleet-NAME.json` in the state directory, which one process at a time may use.
pub struct StateFile {
    path: PathBuf,
    _lock_file: File,
}

impl StateFile {
    pub fn open(directory: &Path, fleet_name: &str) -> Result<Self, FleetError> {
        let path = directory.join(format!("fleet-{fleet_name}.json"));
        let acquire_lock = || {
            fs::create_dir_all(directory)?;
            let file = File::create(path.with_extension("lock"))?;
            match file.try_lock() {
                Ok(()) => Ok(file),
                Err(TryLockError::Error(error)) => Err(error),
                Err(TryLockError::WouldBlock) => Err(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    "another replica has locked it",
                )),
            }
        };
        match acquire_lock() {
            Ok(_lock_file) => Ok(Self { path, _lock_file }),
            Err(source) => Err(FleetError::StateFile { path, source }),
        }
    }

    /// A damaged file is logged and renamed, so that it is not overwritten.
    pub fn load<T: DeserializeOwned + Default>(&self) -> Result<T, FleetError> {
        let load = || {
            let json = match fs::read(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
                result => result?,
            };
            if let Ok(Version { format }) = serde_json::from_slice(&json)
                && format != FORMAT
            {
                let message = format!(
                    "it has format {format}; this version of vcore supports format {FORMAT}"
                );
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            match serde_json::from_slice::<Contents<T>>(&json) {
                Ok(contents) => Ok(contents.backlogs),
                Err(error) => {
                    let new_path = self.path.with_extension("damaged");
                    tracing::error!(%error, path = %new_path.display(), "skipping a damaged state file");
                    fs::rename(&self.path, new_path).map(|()| T::default())
                }
            }
        };
        load().map_err(|source| self.build_error(source))
    }

    /// Replaces the file atomically.
    pub fn save(&self, backlogs: &impl Serialize) -> Result<(), FleetError> {
        let save = || {
            let temporary_path = self.path.with_extension("tmp");
            let mut file = File::create(&temporary_path)?;
            file.write_all(&serde_json::to_vec(&Contents {
                format: FORMAT,
                backlogs,
            })?)?;
            file.sync_all()?;
            fs::rename(temporary_path, &self.path)
        };
        save().map_err(|source| self.build_error(source))
    }

    fn build_error(&self, source: io::Error) -> FleetError {
        let path = self.path.clone();
        FleetError::StateFile { path, source }
    }
}
