//! A locked directory of versioned JSON files, each replaced atomically.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use etcetera::BaseStrategy;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

/// Contains the listen address of the process that holds its lock.
const LOCK_FILE: &str = "lock";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A directory that only this gateway uses. It is unlocked when the last clone is dropped.
#[derive(Clone)]
pub struct StateDirectory {
    path: PathBuf,
    _lock: Arc<File>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    data: T,
}

impl StateDirectory {
    /// Opens `configured_path`, or else the default directory of `listen_address`. Returns `None`,
    /// with a warning, if the default directory cannot be written.
    ///
    /// A previous gateway on `listen_address` holds the lock while it drains, so this waits for it
    /// for up to `lock_timeout`.
    pub async fn open(
        configured_path: Option<&Path>,
        listen_address: SocketAddr,
        lock_timeout: Duration,
    ) -> anyhow::Result<Option<Self>> {
        let opened = match configured_path {
            Some(path) => open_lock_file(path.to_owned()),
            None => get_default_path(listen_address).and_then(open_lock_file),
        };
        let (path, mut lock) = match opened {
            Err(error) if configured_path.is_none() => {
                let error = format!("{error:#}");
                tracing::warn!(error, "state will not be saved: set --state-dir");
                return Ok(None);
            }
            opened => opened?,
        };
        acquire_lock(&mut lock, &path, listen_address, lock_timeout)
            .await
            .with_context(|| format!("cannot lock state directory {}", path.display()))?;
        let _lock = Arc::new(lock);
        Ok(Some(Self { path, _lock }))
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Reads `<name>.json`. Returns `None` if it does not exist, and an error if it is corrupt or
    /// its version is not `format`, so that the caller does not overwrite it.
    pub fn load_file<T: DeserializeOwned>(
        &self,
        name: &str,
        format: u32,
    ) -> anyhow::Result<Option<T>> {
        let path = self.path.join(format!("{name}.json"));
        let read_data = || {
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                result => result?,
            };
            let found = serde_json::from_slice::<Envelope<IgnoredAny>>(&bytes)?.format;
            ensure!(found == format, "format is {found}, expected {format}");
            Ok(Some(serde_json::from_slice::<Envelope<T>>(&bytes)?.data))
        };
        read_data().with_context(|| {
            let path = path.display();
            format!("cannot read state file {path} (move it away to start without it)")
        })
    }

    /// Replaces `<name>.json` atomically and durably. This blocks, and calls with the same `name`
    /// must not overlap.
    pub fn save_file(&self, name: &str, format: u32, data: &impl Serialize) -> anyhow::Result<()> {
        let path = self.path.join(format!("{name}.json"));
        let bytes = serde_json::to_vec(&Envelope { format, data })?;
        (self.replace_file(&path, &bytes))
            .with_context(|| format!("cannot write state file {}", path.display()))
    }

    /// Replaces `path`, which is in this directory, atomically and durably.
    pub fn replace_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        // The name is fixed, so that crashes do not accumulate temporary files.
        let temporary_path = path.with_extension("tmp");
        let mut file = File::create(&temporary_path)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&temporary_path, path)?;
        #[cfg(unix)]
        File::open(&self.path)?.sync_all()?;
        Ok(())
    }
}

fn get_default_path(listen_address: SocketAddr) -> anyhow::Result<PathBuf> {
    let strategy = etcetera::base_strategy::choose_native_strategy()?;
    let base = strategy.state_dir().unwrap_or_else(|| strategy.data_dir());
    let name = format!("{}_{}", listen_address.ip(), listen_address.port());
    Ok(base.join("vcore").join(name.replace(':', "-")))
}

fn open_lock_file(directory: PathBuf) -> anyhow::Result<(PathBuf, File)> {
    let mut builder = fs::DirBuilder::new();
    // Workspace names can be API keys.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let file = (builder.recursive(true).create(&directory))
        .and_then(|()| (File::options().create(true).append(true)).open(directory.join(LOCK_FILE)))
        .with_context(|| format!("cannot write state directory {}", directory.display()))?;
    Ok((directory, file))
}

async fn acquire_lock(
    file: &mut File,
    directory: &Path,
    listen_address: SocketAddr,
    timeout: Duration,
) -> anyhow::Result<()> {
    let (address, deadline) = (listen_address.to_string(), Instant::now() + timeout);
    for attempt in 0_u64.. {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => bail!(error),
            Err(TryLockError::WouldBlock) => {}
        }
        let owner = fs::read_to_string(directory.join(LOCK_FILE))?;
        ensure!(
            owner == address && Instant::now() < deadline,
            "it is in use by the gateway on {owner:?}; give each gateway its own --state-dir"
        );
        if attempt == 0 {
            tracing::info!("waiting for the previous gateway on {address} to finish its drain");
        }
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
    file.set_len(0)?;
    Ok(file.write_all(address.as_bytes())?)
}
