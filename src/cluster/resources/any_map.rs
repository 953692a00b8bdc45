//! A map with any content, of which the API server takes deeper ones than the reader of JSON does.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::limits::NESTING_MAX;
use crate::workflow::Object;

/// Atomic, or the object's `managedFields` would nest as deep.
pub fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

/// What is cut off leaves it past the limit of a parameter, so it is refused and not run with less.
pub fn read<'de, D: Deserializer<'de>, T: From<Object>>(deserializer: D) -> Result<T, D::Error> {
    match Shallow(NESTING_MAX + 4).deserialize(deserializer)? {
        Value::Object(entries) => Ok(entries.into()),
        _ => Ok(Object::new().into()),
    }
}

/// Reads so many levels, and null for what lies deeper.
#[derive(Clone, Copy)]
struct Shallow(usize);

impl<'de> DeserializeSeed<'de> for Shallow {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0.checked_sub(1) {
            Some(left) => deserializer.deserialize_any(Self(left)),
            None => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
        }
    }
}

macro_rules! scalars {
    ($($method:ident $kind:ty),*) => {
        $(fn $method<E>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> Visitor<'de> for Shallow {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry_seed(std::marker::PhantomData::<String>, self).transpose()).collect()
    }
}
