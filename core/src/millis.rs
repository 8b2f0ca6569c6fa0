//! How config files spell a duration: whole milliseconds, or `"never"`.

use core::fmt;
use core::time::Duration;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy)]
pub(crate) struct Millis(pub(crate) Duration);

impl Serialize for Millis {
    /// Rounds up, so that a duration that is not zero never becomes zero.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match i64::try_from(self.0.as_nanos().div_ceil(1_000_000)) {
            Ok(millis) => serializer.serialize_u64(millis.unsigned_abs()),
            Err(_) if serializer.is_human_readable() => serializer.serialize_str("never"),
            Err(_) => serializer.serialize_u64(u64::MAX),
        }
    }
}

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(MillisVisitor)
        } else {
            deserializer.deserialize_u64(MillisVisitor)
        }
    }
}

struct MillisVisitor;

impl Visitor<'_> for MillisVisitor {
    type Value = Millis;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number of milliseconds, or \"never\"")
    }

    fn visit_u64<E: Error>(self, millis: u64) -> Result<Millis, E> {
        Ok(Millis(if millis == u64::MAX {
            Duration::MAX
        } else {
            Duration::from_millis(millis)
        }))
    }

    fn visit_i64<E: Error>(self, millis: i64) -> Result<Millis, E> {
        let negative = |_| E::invalid_value(Unexpected::Signed(millis), &Self);
        self.visit_u64(millis.try_into().map_err(negative)?)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Millis, E> {
        match text {
            "never" => Ok(Millis(Duration::MAX)),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}
