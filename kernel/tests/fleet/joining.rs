//! Which replicas can join, and the errors of those that cannot.

use std::assert_matches;
use std::error::Error;

use etcd_client::Permission;
use vcore::fabric::{Capacity, Sku};
use vcore::fleet::{Fleet, FleetBuilder, FleetError};

use crate::support::*;

async fn join_expecting_error(builder: FleetBuilder) -> FleetError {
    let error = builder.join(create_capacity(8, 0)).await.unwrap_err();
    assert_eq!(error.to_string().lines().count(), 1);
    error
}

#[tokio::test]
async fn join_with_other_limits_applies_stored_limits_and_logs_both() {
    let (etcd, log) = (EtcdCluster::start(1), CapturedLog::start());
    let first = create_builder(&etcd)
        .join(Capacity::new(Sku::F64).unwrap())
        .await
        .unwrap();
    let capacity = Capacity::builder(Sku::F2).smoothing(false).build().unwrap();
    let second = create_builder(&etcd).join(capacity).await.unwrap();
    assert_eq!(second.capacity().settings(), first.capacity().settings());
    assert!(second.capacity().smooths());
    log.wait_for_line(&["WARN", "stored=F64", "configured=F2", "smoothing=false"])
        .await;
    drop(retry_until_admitted(&second, 384).await);
}

#[tokio::test]
async fn fleets_with_similar_names_share_nothing() {
    let etcd = EtcdCluster::start(1);
    let [first] = join_replicas(&etcd, 8, 0).await;
    let second = Fleet::builder("test2", etcd.get_urls())
        .join(create_capacity(4, 0))
        .await
        .unwrap();
    drop((
        retry_until_admitted(&first, 8).await,
        retry_until_admitted(&second, 4).await,
    ));
}

#[tokio::test]
async fn join_with_other_format_or_damaged_limits_fails_with_key() {
    let etcd = EtcdCluster::start(1);
    let mut admin = connect_admin(&etcd).await;
    put_value(&mut admin, "common/limits", r#"{"format":2}"#, 0).await;
    let error = join_expecting_error(create_builder(&etcd)).await;
    assert_matches!(error, FleetError::UnsupportedFormat { format: 2, .. });

    put_value(&mut admin, "common/limits", "?", 0).await;
    let error = join_expecting_error(create_builder(&etcd)).await;
    assert!(error.source().unwrap().is::<serde_json::Error>());
    assert_matches!(error, FleetError::Unreadable { key, .. } if key == "/vcore/test/common/limits");
}

#[tokio::test]
async fn join_with_invalid_setting_fails_without_leaking_password() {
    let url = format!("http://127.0.0.1:{}", find_free_port());
    let with_name = |name: &str| Fleet::builder(name, [&url]);
    let with_urls = |urls: &[&str]| Fleet::builder("test", urls.iter().copied());
    for builder in [
        with_name("a/b"),
        with_name(""),
        with_name("test").lease(Duration::from_secs(1)),
        with_name("test").lease(Duration::from_millis(2500)),
        with_name("test").authority("x"),
        with_name("test").etcd_quota(0),
        with_urls(&[]),
        with_urls(&[&url.replace("http://", "")]),
        with_urls(&[&url, &url.replace("http", "https")]),
        with_urls(&[&url.replace("//", "//me:secret@")]),
    ] {
        assert!(!format!("{builder:?}").contains("secret"));
        let error = join_expecting_error(builder).await;
        assert_matches!(error, FleetError::Invalid(message) if !message.contains("secret"));
    }
    let error = join_expecting_error(with_name("test").lease(Fleet::MIN_LEASE)).await;
    assert!(
        error
            .to_string()
            .contains(&format!("{url}: Connection refused")),
        "{error}"
    );
    assert!(error.source().is_some());
    assert_matches!(error, FleetError::Etcd(_));
}

#[tokio::test]
async fn join_with_endpoints_of_two_clusters_fails() {
    let clusters = [EtcdCluster::start(1), EtcdCluster::start(1)];
    let urls = clusters.iter().flat_map(EtcdCluster::get_urls);
    let error = join_expecting_error(Fleet::builder("test", urls)).await;
    assert_matches!(error, FleetError::ClusterMismatch { evidence, .. } if evidence.contains("cluster_id"));
}

#[tokio::test]
async fn join_with_locked_or_newer_state_file_fails_and_damaged_one_is_kept() {
    let (etcd, directory) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let create_builder = || create_builder(&etcd).state_directory(directory.path());
    let path = directory.path().join("fleet-test.json");
    std::fs::write(&path, r#"{"format":2}"#).unwrap();
    assert_matches!(
        join_expecting_error(create_builder()).await,
        FleetError::StateFile { .. }
    );

    std::fs::write(&path, "?").unwrap();
    let _replica = create_builder().join(create_capacity(8, 0)).await.unwrap();
    assert_eq!(std::fs::read(path.with_extension("damaged")).unwrap(), b"?");
    let error = join_expecting_error(create_builder()).await;
    assert_matches!(error, FleetError::StateFile { source, .. } if source.kind() == std::io::ErrorKind::ResourceBusy);
}

#[tokio::test]
async fn user_needs_only_fleet_prefix_and_is_unready_without_write_permission() {
    let etcd = EtcdCluster::start_with_flags(1, "http", &["--bcrypt-cost=4"]);
    let mut admin = connect_admin(&etcd).await;
    for name in ["root", "vcore"] {
        admin.user_add(name, "secret", None).await.unwrap();
        admin.role_add(name).await.unwrap();
        admin.user_grant_role(name, name).await.unwrap();
    }
    let permission = Permission::read_write("/vcore/test/").with_prefix();
    admin
        .role_grant_permission("vcore", permission)
        .await
        .unwrap();
    admin.auth_enable().await.unwrap();
    let options = etcd_client::ConnectOptions::new().with_user("root", "secret");
    let mut admin = etcd_client::Client::connect(etcd.get_urls(), Some(options))
        .await
        .unwrap();

    // These messages are etcd's.
    for (builder, expected_text) in [
        (create_builder(&etcd), "user name is empty"),
        (
            create_builder(&etcd).user("vcore", "wrong"),
            "authentication failed",
        ),
        (
            Fleet::builder("other", etcd.get_urls()).user("vcore", "secret"),
            "permission denied",
        ),
    ] {
        let error = join_expecting_error(builder.lease(Duration::from_secs(3))).await;
        assert!(error.to_string().contains(expected_text), "{error}");
    }
    let join_replica = async || {
        let builder = create_builder(&etcd)
            .lease(LONG_LEASE)
            .user("vcore", "secret");
        builder.join(create_capacity(8, 0)).await.unwrap()
    };
    let (a, b) = (join_replica().await, join_replica().await);
    drop(retry_until_admitted(&a, 8).await);
    // This invalidates the user's tokens, as their expiry does.
    admin.user_change_password("vcore", "secret").await.unwrap();
    let _job = retry_until_admitted(&b, 8).await;

    let permission = Permission::read("/vcore/test/").with_prefix();
    admin
        .role_grant_permission("vcore", permission)
        .await
        .unwrap();
    wait_until_async("the replica without a share is unready", async || {
        a.status()
            .unready_reason
            .is_some_and(|reason| reason.contains("permission denied"))
    })
    .await;
}
