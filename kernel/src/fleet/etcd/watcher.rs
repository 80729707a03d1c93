//! Watches a range of keys.

use std::convert::Infallible;
use std::sync::Arc;

use etcd_client::{EventType, WatchOptions, WatchStream};
use tokio::time::sleep;

use super::client::{Connection, EtcdClient, RETRY_DELAY, get_root_cause};
use super::entry::{Entry, MAX_RESPONSE_BYTES};
use super::keys::{KeyRange, Keys};
use crate::fleet::error::FleetError;

/// One watch. After an error, such as a compaction of its revision, open another.
pub struct RangeWatcher<'a> {
    client: &'a EtcdClient,
    keys: Keys,
    connection: Arc<Connection>,
    stream: WatchStream,
}

impl<'a> RangeWatcher<'a> {
    /// Passes the current entries in `range` to `visit`, and watches all later changes.
    pub async fn open(
        client: &'a EtcdClient,
        range: &KeyRange,
        visit: impl FnMut(Entry),
    ) -> Result<Self, FleetError> {
        let connection = client.get_connection();
        let revision = client.scan_range(range, 0, visit).await?;
        let options =
            (WatchOptions::new().with_range(range.end.clone())).with_start_revision(revision + 1);
        let request = client.send_request(async |etcd| {
            let mut client = etcd
                .watch_client()
                .max_decoding_message_size(MAX_RESPONSE_BYTES);
            client.watch(range.start.clone(), Some(options)).await
        });
        let stream = request.await?;
        Ok(Self {
            client,
            keys: range.keys.clone(),
            connection,
            stream,
        })
    }

    /// Returns the changes of some complete transactions, in order. Cancel safe.
    pub async fn receive_changes(&mut self) -> Result<Vec<Entry>, FleetError> {
        let Self {
            client,
            keys,
            connection,
            stream,
        } = self;
        let message = tokio::select! {
            // A watch cannot tell an unreachable member from an idle one. Other requests can.
            () = client.wait_for_failover(connection) => return Err(client.build_error(None)),
            message = stream.message() => message,
        };
        match message {
            Ok(Some(response)) if !response.canceled() => {
                let entries = response.events().iter().filter_map(|event| {
                    Entry::new(keys, event.kv()?, event.event_type() == EventType::Put)
                });
                Ok(entries.collect())
            }
            Ok(_) => Err(client.fail_over(connection, "the watch was cancelled".to_owned(), None)),
            Err(error) => Err(client.fail_over(connection, get_root_cause(&error), Some(error))),
        }
    }
}

impl EtcdClient {
    /// Calls `apply` with the entries in `range` and `true`, then with each batch of changes and
    /// `false`. An etcd error restarts the watch. Any other error of `apply` is returned.
    pub async fn watch_range(
        &self,
        range: &KeyRange,
        mut apply: impl AsyncFnMut(Vec<Entry>, bool) -> Result<(), FleetError>,
    ) -> FleetError {
        loop {
            let watch = async {
                let mut snapshot = Vec::new();
                let mut watcher =
                    RangeWatcher::open(self, range, |entry| snapshot.push(entry)).await?;
                apply(snapshot, true).await?;
                loop {
                    apply(watcher.receive_changes().await?, false).await?;
                }
            };
            match watch.await {
                Err::<Infallible, _>(FleetError::Etcd(error)) => {
                    tracing::debug!(%error, "restarting a watch");
                }
                Err(error) => return error,
            }
            sleep(RETRY_DELAY).await;
        }
    }
}
