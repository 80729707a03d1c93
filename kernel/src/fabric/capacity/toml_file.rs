//! Reading TOML, with errors of one line.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::fabric::error::SetupError;

const MAX_FILE_MEBIBYTES: u64 = 16;

/// Why a configuration file could not be loaded. It displays the path, and its source is the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`path` is the file, and `source` the cause")]
pub enum ConfigFileError {
    /// The file could not be read, or is not UTF-8.
    #[error("{}", path.display())]
    Read { path: PathBuf, source: io::Error },
    /// The file is larger than 16 MiB.
    #[error("{}: a configuration can be at most {MAX_FILE_MEBIBYTES} MiB", path.display())]
    TooLarge { path: PathBuf },
    /// The file's content is invalid.
    #[error("{}", path.display())]
    Invalid { path: PathBuf, source: SetupError },
}

/// Parses any type from TOML, such as a configuration that holds a [`Config`](crate::fabric::Config).
///
/// # Errors
/// [`SetupError::Toml`], with the line number and a message of one line.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, SetupError> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let preceding_bytes = text.bytes().take(offset);
        SetupError::Toml {
            line: 1 + preceding_bytes.filter(|&byte| byte == b'\n').count(),
            message: error.message().replace(char::is_control, " "),
        }
    })
}

/// [`parse_toml`] on the content of a file.
///
/// # Errors
/// The file cannot be read, is larger than 16 MiB, or is invalid.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigFileError> {
    let (max_bytes, path) = (MAX_FILE_MEBIBYTES << 20, path.to_owned());
    match File::open(&path).and_then(|file| io::read_to_string(file.take(max_bytes + 1))) {
        Err(source) => Err(ConfigFileError::Read { path, source }),
        Ok(text) if text.len() as u64 > max_bytes => Err(ConfigFileError::TooLarge { path }),
        Ok(text) => parse_toml(&text).map_err(|source| ConfigFileError::Invalid { path, source }),
    }
}
