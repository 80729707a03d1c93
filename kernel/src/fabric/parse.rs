//! The text forms of the types that users write in flags, files and JSON.

use std::str::FromStr;

use super::error::SetupError;
use super::settings::expiry::Expiry;
use super::sku::Sku;
use super::table::id::JobId;
use super::trigger::Trigger;

/// Finds the variant named `text`, in any letter case and with `-`, a space or nothing for `_`.
fn parse_variant<T: Copy>(
    kind: &'static str,
    text: &str,
    variants: &[T],
    get_name: fn(T) -> &'static str,
) -> Result<T, SetupError> {
    let variants = || variants.iter().copied();
    variants()
        .find(|&variant| normalize_name(get_name(variant)).eq(normalize_name(text.trim())))
        .ok_or_else(|| SetupError::Unknown {
            kind,
            given: text.to_owned(),
            known: variants().map(get_name).collect::<Vec<_>>().join(", "),
        })
}

fn normalize_name(name: &str) -> impl Iterator<Item = u8> {
    let bytes = name.bytes().filter(|byte| !b"_- ".contains(byte));
    bytes.map(|byte| byte.to_ascii_lowercase())
}

impl FromStr for Sku {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        parse_variant("SKU", text, &Self::ALL, Self::name)
    }
}

impl FromStr for Trigger {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        match text.trim() {
            kind if kind.eq_ignore_ascii_case("interactive") => Ok(Self::INTERACTIVE),
            kind if kind.eq_ignore_ascii_case("background") => Ok(Self::BACKGROUND),
            _ => parse_variant("trigger", text, &Self::ALL, Self::name),
        }
    }
}

impl FromStr for Expiry {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::Never);
        }
        let duration = humantime::parse_duration(text).map_err(|source| SetupError::Expiry {
            given: text.to_owned(),
            source,
        })?;
        Ok(Self::After(duration))
    }
}

impl FromStr for JobId {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let id = text.trim().parse().map(Self);
        id.map_err(|source| SetupError::JobId(text.to_owned(), source))
    }
}

/// Implements `Serialize` by `Display`, and `Deserialize` by `FromStr`.
macro_rules! impl_serde_as_text {
    ($($type:ty),*) => {$(
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

impl_serde_as_text!(Sku, Trigger, Expiry, JobId);
