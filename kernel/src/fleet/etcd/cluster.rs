//! Checks that all endpoints are members of one cluster, and warns about faulty etcd versions.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::client::{EtcdClient, get_root_cause};
use super::keys::Key;
use crate::fleet::error::FleetError;

/// One endpoint's answer.
#[derive(Clone)]
struct MemberInfo {
    endpoint_index: usize,
    cluster_id: u64,
    has_sentinel_key: bool,
}

/// The progress of the check. An unreachable endpoint stays unchecked until it answers.
#[derive(Clone)]
pub struct ClusterCheck {
    /// A key that this process has written. Separate clusters that were started with the same
    /// member names and peer URLs have the same `cluster_id`, but only one of them has this key.
    sentinel_key: Key,
    unchecked_indexes: Vec<usize>,
    first_member: Option<MemberInfo>,
}

impl ClusterCheck {
    pub fn new(client: &EtcdClient, sentinel_key: Key) -> Self {
        Self {
            sentinel_key,
            unchecked_indexes: (0..client.endpoints.len()).collect(),
            first_member: None,
        }
    }

    /// Queries the unchecked endpoints concurrently.
    pub async fn check_endpoints(&mut self, client: &Arc<EtcdClient>) -> Result<(), FleetError> {
        let queries: JoinSet<_> = (self.unchecked_indexes.iter())
            .map(|index| query_member(client.clone(), *index, self.sentinel_key))
            .collect();
        for member in queries.join_all().await.into_iter().flatten() {
            self.unchecked_indexes
                .retain(|index| *index != member.endpoint_index);
            let Some(first) = &self.first_member else {
                self.first_member = Some(member);
                continue;
            };
            let evidence = if member.cluster_id != first.cluster_id {
                format!(
                    "cluster_id is {:x} and {:x}",
                    first.cluster_id, member.cluster_id
                )
            } else if member.has_sentinel_key != first.has_sentinel_key {
                format!(
                    "only one has the key {}",
                    client.keys.get_path(self.sentinel_key)
                )
            } else {
                continue;
            };
            return Err(FleetError::ClusterMismatch {
                first: client.endpoints[first.endpoint_index].clone(),
                second: client.endpoints[member.endpoint_index].clone(),
                evidence,
            });
        }
        Ok(())
    }
}

/// Returns `None` if the endpoint does not answer.
async fn query_member(
    client: Arc<EtcdClient>,
    endpoint_index: usize,
    sentinel_key: Key,
) -> Option<MemberInfo> {
    let endpoint = &client.endpoints[endpoint_index];
    let query = async {
        let mut etcd = client.connect_endpoint(endpoint_index).await?;
        let response = etcd.get(client.keys.get_path(sentinel_key), None).await?;
        match etcd.status().await {
            Ok(status) if revokes_live_leases(status.version()) => tracing::warn!(
                endpoint,
                version = status.version(),
                "this etcd version can revoke live leases when its leader stalls; \
                 upgrade to 3.4.31, 3.5.13 or later"
            ),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(
                    endpoint,
                    cause = get_root_cause(&error),
                    "cannot read etcd's version"
                );
            }
        }
        Ok(MemberInfo {
            endpoint_index,
            cluster_id: response.header().map_or(0, |header| header.cluster_id()),
            has_sentinel_key: !response.kvs().is_empty(),
        })
    };
    let cause = match timeout(client.request_timeout, query).await {
        Ok(Ok(member)) => return Some(member),
        Ok(Err(error)) => get_root_cause(&error),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!(
        endpoint,
        cause,
        "cannot check the cluster of an etcd endpoint"
    );
    None
}

/// Whether `version` lacks the fix for <https://github.com/etcd-io/etcd/issues/15247>.
fn revokes_live_leases(version: &str) -> bool {
    let numbers: Vec<u32> = version
        .split(['.', '-'])
        .map_while(|part| part.parse().ok())
        .collect();
    matches!(numbers[..], [3, ..4, _] | [3, 4, ..31] | [3, 5, ..13])
}

#[cfg(test)]
mod tests {
    use super::revokes_live_leases;

    #[test]
    fn revokes_live_leases_is_true_only_before_fixed_versions() {
        for version in ["3.3.27", "3.4.23", "3.4.30", "3.5.0-rc.1", "3.5.12"] {
            assert!(revokes_live_leases(version), "{version}");
        }
        for version in ["3.4.31", "3.5.13", "3.6.0", "4.0.0", ""] {
            assert!(!revokes_live_leases(version), "{version}");
        }
    }
}
