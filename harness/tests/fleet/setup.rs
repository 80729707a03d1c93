//! The flags, TLS, users, and live changes through the admin port.

use std::path::Path;

use http::Request;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;

use crate::support::*;

/// Asserts that the last line of standard error has `expected_text`. Log lines may precede it.
async fn assert_fails_with(command: &mut Command, expected_text: &str) {
    let message = run_command(command.env_remove("VCORE_ETCD_PASSWORD"))
        .await
        .unwrap_err();
    assert!(
        message.lines().last().unwrap().contains(expected_text),
        "{expected_text}: {message}"
    );
}

#[tokio::test]
async fn invalid_flags_fail_with_cause() {
    let upstream = MockUpstream::start().await;
    let closed = [format!("http://127.0.0.1:{}", find_free_port())];
    for (flags, expected_text) in [
        (format!("--etcd {}", closed[0]), "--fleet"),
        ("--fleet test".to_owned(), "--etcd"),
        (build_flags(&closed, ""), "Connection refused"),
        (build_flags(&closed, "--lease 1s"), "lease 1s"),
        (
            build_flags(&closed, "--etcd-user me"),
            "VCORE_ETCD_PASSWORD",
        ),
        (
            build_flags(&closed, "--etcd-ca missing.pem"),
            "cannot read missing.pem",
        ),
        (
            build_flags(&closed, "--etcd-ca Cargo.toml"),
            "Cargo.toml contains no PEM certificate",
        ),
        (build_flags(&closed, "--etcd-cert Cargo.toml"), "--etcd-key"),
    ] {
        let flags = format!("--ceiling 4 {flags}");
        assert_fails_with(
            &mut create_gateway_command(&upstream.url, &flags),
            expected_text,
        )
        .await;
    }
}

#[tokio::test]
async fn changed_limits_apply_to_all_gateways_and_to_one_with_old_flags() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let limits = "--sku F2 --cores 20 --lease 10m";
    let mut a = start_replica(&upstream, &etcd.get_urls(), limits).await;
    let b = start_replica(&upstream, &etcd.get_urls(), limits).await;

    let change = Request::patch("/limits").header("content-type", "application/json");
    assert_eq!(
        send_request(a.admin, change, r#"{"sku":"F4"}"#)
            .await
            .status,
        200
    );
    let ceiling = async || send_get(b.admin, "/limits").await.parse_json()["ceiling"] == 24;
    wait_until_async("b has the new ceiling", ceiling).await;
    wait_until_served(&a).await;
    let mut restarted = start_replica(&upstream, &etcd.get_urls(), limits).await;
    assert_eq!(read_limits(&restarted).await["ceiling"], 24);
    assert!(
        restarted
            .wait_for_log_line("stored=F4")
            .await
            .contains("configured=F2")
    );
    restarted.send_signal(Signal::TERM);
    assert!(restarted.wait_for_exit().await.success());

    a.send_signal(Signal::TERM);
    assert!(a.wait_for_exit().await.success());
    wait_until_async("b is alone", async || {
        read_fleet_status(&b).await["replicas"] == 1
    })
    .await;
    wait_until_served(&b).await;
}

/// Writes `ca.pem`, and a `cert.pem` and `key.pem` for loopback that it has signed.
fn write_certificates(directory: &Path) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let certificate = names.signed_by(&key, &authority).unwrap();
    for (name, text) in [
        ("ca", authority.pem()),
        ("cert", certificate.pem()),
        ("key", key.serialize_pem()),
    ] {
        std::fs::write(directory.join(name).with_extension("pem"), text).unwrap();
    }
}

#[tokio::test]
async fn tls_verifies_server_and_client() {
    let (directory, upstream) = (tempfile::tempdir().unwrap(), MockUpstream::start().await);
    write_certificates(directory.path());
    let format_flag = |(flag, name)| format!("--{flag}={}/{name}.pem", directory.path().display());
    let files = [
        ("trusted-ca-file", "ca"),
        ("cert-file", "cert"),
        ("key-file", "key"),
    ]
    .map(format_flag);
    let etcd = EtcdCluster::start_with_flags(
        1,
        "https",
        &[&files[0], &files[1], &files[2], "--client-cert-auth"],
    );
    let command = |other_flags: &str| {
        let mut command =
            create_gateway_command(&upstream.url, &build_flags(&etcd.get_urls(), other_flags));
        command.args(["--ceiling", "4"]).current_dir(&directory);
        command
    };
    let identity = "--etcd-cert cert.pem --etcd-key key.pem";
    assert_fails_with(&mut command(identity), "cannot join").await;
    assert_fails_with(&mut command("--etcd-ca ca.pem"), "cannot join").await;
    let gateway =
        GatewayProcess::spawn(&mut command(&format!("--etcd-ca ca.pem {identity}"))).await;
    wait_until_served(&gateway).await;
}

#[tokio::test]
async fn password_is_read_from_file_or_environment() {
    let etcd = EtcdCluster::start_with_flags(1, "http", &["--bcrypt-cost=4"]);
    for (path, body) in [
        (
            "user/add",
            json!({"name": "root", "password": "open sesame"}),
        ),
        ("role/add", json!({"name": "root"})),
        ("user/grant", json!({"user": "root", "role": "root"})),
        ("enable", json!({})),
    ] {
        let address = ([127, 0, 0, 1], etcd.get_ports()[0]).into();
        let response = send_request(
            address,
            Request::post(format!("/v3/auth/{path}")),
            &body.to_string(),
        )
        .await;
        assert_eq!(response.status, 200, "{response:?}");
    }
    let (file, upstream) = (
        tempfile::NamedTempFile::new().unwrap(),
        MockUpstream::start().await,
    );
    let command = || {
        create_gateway_command(
            &upstream.url,
            &build_flags(&etcd.get_urls(), "--ceiling 4 --etcd-user root"),
        )
    };
    assert_fails_with(
        command().arg("--etcd-password-file").arg(file.path()),
        "cannot join",
    )
    .await;

    std::fs::write(&file, "open sesame\n").unwrap();
    let by_file =
        GatewayProcess::spawn(command().arg("--etcd-password-file").arg(file.path())).await;
    let by_variable =
        GatewayProcess::spawn(command().env("VCORE_ETCD_PASSWORD", "open sesame")).await;
    wait_until_served(&by_file).await;
    wait_until_served(&by_variable).await;
}

#[tokio::test]
async fn workspace_ceiling_patched_on_one_gateway_holds_over_three() {
    let (etcd, upstream) = (EtcdCluster::start(1), MockUpstream::start().await);
    let mut gateways = Vec::new();
    for _ in 0..3 {
        let flags = "--ceiling 100 --cores 4 --kind interactive --lease 10m";
        gateways.push(start_replica(&upstream, &etcd.get_urls(), flags).await);
    }
    let patch = r#"{"workspaces": {"default": {"ceiling": 8}}}"#;
    let response = send_request(gateways[0].admin, Request::patch("/limits"), patch).await;
    assert_eq!(response.status, 200);
    for gateway in &gateways {
        wait_until_async("it has the rule", async || {
            read_limits(gateway).await["workspaces"]["default"]["ceiling"] == 8
        })
        .await;
    }
    let mut clients = Vec::new();
    for gateway in &gateways[1..] {
        wait_until_served(gateway).await;
        clients.push(RawConnection::send_get(gateway.address, "/?hold").await);
        upstream.wait_for_active_count(clients.len()).await;
    }
    for gateway in &gateways {
        assert_eq!(send_get(gateway.address, "/").await.status, 430);
    }
}
