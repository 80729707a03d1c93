//! Value types that parse the same way from a flag and from the config file.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use ipnet::IpNet;
use serde::de::{self, Deserialize, Deserializer};
use vcore::tower::RefusalStatus;

/// A value that is malformed or out of range.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

/// A duration from `MIN_MILLIS` to 365 days, written as `250ms`, `30s` or `1h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundedDuration<const MIN_MILLIS: u64>(Duration);

/// A duration of at least 1 ms.
pub type Timeout = BoundedDuration<1>;
/// A duration that can be zero.
pub type Delay = BoundedDuration<0>;

impl<const MIN_MILLIS: u64> BoundedDuration<MIN_MILLIS> {
    pub(super) const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Returns the duration.
    pub fn get(self) -> Duration {
        self.0
    }
}

impl<const MIN_MILLIS: u64> FromStr for BoundedDuration<MIN_MILLIS> {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let duration = humantime::parse_duration(text);
        let duration = duration.map_err(|error| InvalidValue(error.to_string()))?;
        let range = Duration::from_millis(MIN_MILLIS)..=Duration::from_hours(365 * 24);
        if !range.contains(&duration) {
            return Err(InvalidValue(format!("must be from {MIN_MILLIS}ms to 365d")));
        }
        Ok(Self(duration))
    }
}

impl<'de, const MIN_MILLIS: u64> Deserialize<'de> for BoundedDuration<MIN_MILLIS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_string(deserializer)
    }
}

/// An IP address, or a network in CIDR notation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpRange(pub(super) IpNet);

impl IpRange {
    pub(super) const LOOPBACK: [Self; 2] = [
        Self(IpNet::new_assert(IpAddr::V4(Ipv4Addr::LOCALHOST), 8)),
        Self(IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128)),
    ];
}

impl FromStr for IpRange {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let network = (text.parse::<IpAddr>().map(IpNet::from)).or_else(|_| text.parse());
        network.map(Self).map_err(|error| {
            InvalidValue(format!(
                "{error}: expected an address, or a network such as 10.0.0.0/8"
            ))
        })
    }
}

impl<'de> Deserialize<'de> for IpRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_string(deserializer)
    }
}

/// The format of log lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    /// `key=value` fields after a timestamp and a level.
    #[default]
    Text,
    /// One JSON object per line.
    Json,
}

impl FromStr for LogFormat {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match &*text.to_ascii_lowercase() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(InvalidValue(format!(
                "invalid log format {text:?}: expected text or json"
            ))),
        }
    }
}

/// What a route's upstream speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// A request holds its cores until its response ends.
    #[default]
    Http,
    /// A create request holds its cores until its Spark job ends. Other requests hold none.
    Livy,
}

impl FromStr for Protocol {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match &*text.to_ascii_lowercase() {
            "http" => Ok(Self::Http),
            "livy" => Ok(Self::Livy),
            _ => Err(InvalidValue(format!(
                "invalid protocol {text:?}: expected http or livy"
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_string(deserializer)
    }
}

/// A bearer token: visible ASCII characters. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct AdminToken(String);

impl AdminToken {
    /// Returns the token's text.
    pub fn expose_secret(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for AdminToken {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = "the admin token must be one or more ASCII characters, with no space";
            return Err(InvalidValue(message.to_owned()));
        }
        Ok(Self(text))
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AdminToken").finish_non_exhaustive()
    }
}

/// Parses the status code of refusals.
///
/// # Errors
/// If `text` is not 430, 429 or 503.
pub fn parse_refusal_status(text: &str) -> Result<RefusalStatus, InvalidValue> {
    match text {
        "430" => Ok(RefusalStatus::Fabric),
        "429" => Ok(RefusalStatus::TooManyRequests),
        "503" => Ok(RefusalStatus::ServiceUnavailable),
        _ => Err(InvalidValue("must be 430, 429 or 503".to_owned())),
    }
}

pub(super) fn deserialize_refusal_status<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<RefusalStatus, D::Error> {
    parse_refusal_status(&u16::deserialize(deserializer)?.to_string()).map_err(de::Error::custom)
}

pub(super) fn parse_string<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    (String::deserialize(deserializer)?.parse()).map_err(de::Error::custom)
}

pub(super) fn deserialize_urls<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Uri>, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(untagged, expecting = "expected a URL or an array of URLs")]
    enum Urls {
        One(String),
        Many(Vec<String>),
    }
    let urls = match Urls::deserialize(deserializer)? {
        Urls::One(url) => vec![url],
        Urls::Many(urls) => urls,
    };
    let parse_url = |url: &String| {
        (url.parse()).map_err(|error| de::Error::custom(format!("invalid URL {url:?}: {error}")))
    };
    urls.iter().map(parse_url).collect()
}
