//! Flags, the config file and `--check`.

use tokio::process::Command;
use vcore_test_support::http::{MockUpstream, send_get};

use crate::support::{GatewayProcess, create_command, create_gateway_command, run_command};

async fn assert_fails_in_one_line(command: &mut Command, expected_text: &str) {
    let message = run_command(command).await.expect_err(expected_text);
    let line_count = message
        .lines()
        .filter(|line| !line.contains(" WARN "))
        .count();
    assert!(
        line_count == 1 && message.contains(expected_text),
        "expected {expected_text:?} in {message}"
    );
}

#[tokio::test]
async fn invalid_flag_is_named_in_one_line() {
    let upstream = MockUpstream::start().await;
    let (url, address) = (&upstream.url, upstream.address);
    for (url, flags, expected_text) in [
        (url.as_str(), "", "--sku"),
        (url, "--sku F2 --cores 0", "--cores"),
        (url, "--sku F2 --client-timeout 0s", "--client-timeout"),
        (url, "--sku F2 --refusal-status 200", "--refusal-status"),
        (url, "--sku F2 --admin-token=", "admin token"),
        (url, "--sku F2 --log-format xml", "--log-format"),
        (
            url,
            "--sku F2 --max-connections 8 --state-dir /dev/null/a",
            "/dev/null/a",
        ),
        (url, "--sku F2 --config /dev/null/a", "/dev/null/a"),
        (&address.to_string(), "--sku F2", "http://"),
        (&format!("{url}/?a"), "--sku F2", "query"),
        (&format!("{url}00000"), "--sku F2", "port"),
        (
            &format!("https://{address}"),
            "--sku F2 --upstream-ca absent.pem",
            "absent.pem",
        ),
    ] {
        assert_fails_in_one_line(&mut create_gateway_command(url, flags), expected_text).await;
    }
    // The listen port is in use, so even without the token check nothing is bound beyond loopback.
    let gateway = format!("gateway --upstream {url} --sku F2 --listen {address} --admin");
    for (arguments, expected_text) in [
        (format!("{gateway} 0.0.0.0:0"), "VCORE_ADMIN_TOKEN"),
        (format!("{gateway} 127.0.0.1:0"), &address.to_string()),
        (format!("jobs --admin {address}"), "--admin"),
        ("gateway --sku F2 --check".to_owned(), "--upstream"),
    ] {
        assert_fails_in_one_line(&mut create_command(&arguments), expected_text).await;
    }
}

#[tokio::test]
async fn config_file_alone_starts_gateway_and_flags_override_it() {
    let (upstream, directory) = (MockUpstream::start().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("gateway.toml");
    let config = format!(
        "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\nupstream = '{}'\nstate_dir = 'state'\n\
         refusal_status = 429\ncapacity.ceiling = 0",
        upstream.url
    );
    std::fs::write(&path, config).unwrap();
    run_command(create_command("gateway --check --config").arg(&path))
        .await
        .unwrap();
    assert!(!directory.path().join("state").exists());

    for (flags, status) in [
        ("", 429),
        ("--refusal-status 430", 430),
        ("--ceiling 1", 200),
    ] {
        let mut command = create_command(&format!("gateway {flags} --config"));
        let mut gateway = GatewayProcess::spawn(command.arg(&path)).await;
        assert_eq!(send_get(gateway.address, "/").await.status, status);
        gateway.send_signal(rustix::process::Signal::TERM);
        gateway.wait_for_exit().await;
    }
    assert!(directory.path().join("state").exists());
}

#[tokio::test]
async fn every_flag_has_config_key() {
    let help = run_command(&mut create_command("gateway -h"))
        .await
        .unwrap();
    // `Debug` lists every field, and serde uses the same names.
    let config = format!("{:?}", vcore_gateway::Config::default());
    let flags = help
        .lines()
        .filter_map(|line| line.trim().strip_prefix("--"));
    let flags: Vec<_> = flags.filter_map(|line| line.split(' ').next()).collect();
    assert!(flags.len() > 30, "{help}");
    for flag in flags
        .into_iter()
        .filter(|flag| !["check", "config"].contains(flag))
    {
        let key = flag.trim_start_matches("no-").replace('-', "_");
        assert!(config.contains(&format!(" {key}: ")), "--{flag} has no key");
    }
}

#[tokio::test]
async fn completions_list_gateway_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run_command(&mut create_command(&format!("completions {shell}"))).await;
        assert!(script.unwrap().contains("drain-delay"), "{shell}");
    }
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(vcore gateway --tls-c)
        COMP_CWORD=2; _vcore vcore --tls-c gateway; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, env!("CARGO_BIN_EXE_vcore")]);
    assert_eq!(run_command(&mut bash).await.unwrap(), "--tls-cert\n");
}
