//! Reading keys and parsing their values.

use etcd_client::{GetOptions, KeyValue};
use serde::de::DeserializeOwned;

use super::client::EtcdClient;
use super::keys::{Key, KeyRange, Keys};
use crate::fleet::error::FleetError;

/// The library's default of 4 MB is less than one page of usage records.
pub(super) const MAX_RESPONSE_BYTES: usize = 1 << 30;

/// Keys in one response, so that a large range does not exceed the request timeout.
const PAGE_SIZE: i64 = 256;

/// A key's value at one revision.
pub struct Entry {
    pub key: Key,
    pub revision: i64,
    pub path: String,
    /// `None` if the key was deleted.
    value: Option<Vec<u8>>,
}

impl Entry {
    /// Returns `None` for a key that vcore does not use.
    pub(super) fn new(keys: &Keys, key_value: &KeyValue, exists: bool) -> Option<Self> {
        let path = key_value.key_str().ok()?;
        let key = keys.parse_path(path)?;
        // A report or grant that is not attached to its replica's lease would never expire, so it
        // counts as deleted.
        let exists = match key {
            Key::Report(id) | Key::Grant(id) => exists && key_value.lease() == id.0,
            _ => exists,
        };
        Some(Self {
            key,
            revision: key_value.mod_revision(),
            path: path.to_owned(),
            value: exists.then(|| key_value.value().to_vec()),
        })
    }

    pub fn exists(&self) -> bool {
        self.value.is_some()
    }

    pub fn get_byte_count(&self) -> usize {
        self.value.as_ref().map_or(0, Vec::len)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FleetError> {
        let result = match &self.value {
            Some(json) => serde_json::from_slice(json).map_err(Into::into),
            None => Err("the key was deleted".into()),
        };
        result.map_err(|cause| FleetError::Unreadable {
            key: self.path.clone(),
            cause,
        })
    }

    /// Returns `None` if the key was deleted, or if its value is damaged, which is logged.
    pub fn parse_or_log<T: DeserializeOwned>(&self) -> Option<T> {
        let result = self.exists().then(|| self.parse())?;
        result
            .inspect_err(|error| tracing::error!(%error, "skipping a damaged record"))
            .ok()
    }
}

impl EtcdClient {
    /// Passes each entry in `range` that was written at `min_revision` or later to `visit`. Returns
    /// the revision at which all were read.
    pub async fn scan_range(
        &self,
        range: &KeyRange,
        min_revision: i64,
        mut visit: impl FnMut(Entry),
    ) -> Result<i64, FleetError> {
        let (mut start, mut revision) = (range.start.clone(), 0);
        loop {
            let options = (GetOptions::new().with_range(range.end.clone()))
                .with_limit(PAGE_SIZE)
                .with_min_mod_revision(min_revision)
                .with_revision(revision);
            let request = self.send_request(async move |etcd| {
                let mut client = etcd
                    .kv_client()
                    .max_decoding_message_size(MAX_RESPONSE_BYTES);
                client.get(start, Some(options)).await
            });
            let page = request.await?;
            if revision == 0 {
                revision = page.header().map_or(0, |header| header.revision());
            }
            (page.kvs().iter())
                .filter_map(|key_value| Entry::new(&range.keys, key_value, true))
                .for_each(&mut visit);
            match page.kvs().last() {
                Some(last) if page.more() => start = [last.key(), &[0]].concat(),
                _ => return Ok(revision),
            }
        }
    }

    pub async fn read_entry(&self, key: Key) -> Result<Option<Entry>, FleetError> {
        let mut result = None;
        self.scan_range(&self.keys.get_range(key), 0, |entry| result = Some(entry))
            .await?;
        Ok(result)
    }

    /// Returns `None` if `key` is absent, or if its value is damaged, which is logged.
    pub async fn read_value<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>, FleetError> {
        let entry = self.read_entry(key).await?;
        Ok(entry.and_then(|entry| entry.parse_or_log()))
    }

    /// The revision at which `key` was last written, or 0 if it is absent.
    pub async fn read_revision(&self, key: Key) -> Result<i64, FleetError> {
        let entry = self.read_entry(key).await?;
        Ok(entry.map_or(0, |entry| entry.revision))
    }
}
