//! Validation of the configuration.

use std::assert_matches;

use vcore_gateway::{Config, Error, Gateway};

/// Nothing connects to the upstream.
const VALID: &str = "upstream = 'http://127.0.0.1:1'\ncapacity.sku = 'F2'\n";

#[test]
fn check_config_with_invalid_value_names_its_location() {
    let duplicate = "route = [{ path = '/a' }, { path = '/A/' }]";
    let too_many = "[[route]]\npath = '/a'\n".repeat(1001);
    for (text, expected_text) in [
        ("route = [{ path = 'a' }]", r#"route 1 ("a")"#),
        ("route = [{ path = '/a/*' }]", "/a/*"),
        ("route = [{ path = '/users/:id' }]", "/users/:id"),
        ("route = [{ path = '/users/{id}' }]", "/users/{id}"),
        ("route = [{ path = '/users/<id>' }]", "/users/<id>"),
        ("route = [{ path = '/a/./b' }]", "/a/./b"),
        ("route = [{ path = '/a', methods = ['PSOT'] }]", "PSOT"),
        (
            "route = [{ path = '/a', methods = ['GET,PUT'] }]",
            "GET,PUT",
        ),
        (
            "route = [{ path = '/a', exempt = true, cores = 1 }]",
            "`cores`",
        ),
        ("route = [{ path = '/a', workspace = '' }]", "route 1"),
        ("route = [{ path = '/a', expiry = '1m' }]", "--expiry"),
        (duplicate, r#"route 2 ("/A/")"#),
        (&too_many, "1001"),
        ("cors_origins = ['app.test']", "app.test"),
        ("cors_origins = ['https://*.test']", "*.test"),
        ("cors_origins = ['https://a.test/page']", "/page"),
        ("admin = '0.0.0.0:0'", "VCORE_ADMIN_TOKEN"),
        ("max_connections = 0", "--max-connections"),
        ("tls_cert = 'absent.pem'", "--tls-key"),
        ("tls_cert = 'absent.pem'\ntls_key = 'b'", "absent.pem"),
        ("fleet.name = 'a'", "--etcd"),
    ] {
        let config = toml::from_str(&format!("{VALID}{text}")).unwrap();
        let result = Gateway::check_config(config);
        assert_matches!(&result, Err(Error::Config(_)), "{text}");
        let message = format!("{:#}", anyhow::Error::new(result.unwrap_err()));
        assert!(message.contains(expected_text), "{text}: {message}");
    }
}

#[test]
fn parse_with_invalid_key_or_value_names_its_line() {
    for text in [
        "lisen = '127.0.0.1:1'",
        "listen = '8430'",
        "client_timeout = '0s'",
        "client_timeout = 30",
        "refusal_status = 200",
        "admin_token = 'two words'",
        "log_level = 'loud'",
        "trusted_proxies = ['10.0.0.0/33']",
        "trust_headers = ['all']",
        "route = [{ path = '/a', cores = 0 }]",
        "route = [{ path = '/a', cors = 1 }]",
    ] {
        let result = vcore::fabric::parse_toml::<Config>(&format!("{VALID}{text}"));
        assert_matches!(
            result,
            Err(vcore::fabric::SetupError::Toml { line: 3, .. }),
            "{text}"
        );
    }
}

#[test]
fn documented_configs_are_valid() {
    let manual = include_str!("../../../docs/gateway.md");
    let examples = manual.split("```toml\n").skip(1);
    let examples = examples.map(|text| text.split_once("```").unwrap().0);
    for text in examples.chain([include_str!("../../../deploy/gateway.toml")]) {
        Gateway::check_config(toml::from_str(text).unwrap()).unwrap();
    }
}
