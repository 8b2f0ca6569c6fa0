//! A log field's value, owned so that it can cross to the log's thread.

use alloc::format;
use alloc::string::String;
use core::fmt::{self, Debug, Display};

/// A subscriber that writes JSON needs to be given numbers and text as such.
#[derive(Debug)]
pub enum Field {
    /// A count.
    Number(u64),
    /// Text that is yet to be escaped.
    Text(String),
    /// What `Debug` printed.
    Printed(String),
}

impl Field {
    /// The field as `tracing` takes it.
    #[cfg(feature = "tracing")]
    pub fn value(&self) -> alloc::boxed::Box<dyn tracing::Value + '_> {
        use alloc::boxed::Box;
        match self {
            Self::Number(number) => Box::new(number),
            Self::Text(text) => Box::new(text.as_str()),
            Self::Printed(text) => Box::new(tracing::field::display(text)),
        }
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Printed(text) => f.write_str(text),
        }
    }
}

/// `(&Capture(&value)).field()` finds [`TypedField`] if the type has it, since that takes one
/// reference fewer, and otherwise [`OtherField`].
#[derive(Debug)]
pub struct Capture<'a, T: ?Sized>(pub &'a T);

/// See [`Capture`].
pub trait TypedField {
    /// The value, with its type.
    fn field(&self) -> Field;
}

/// See [`Capture`].
pub trait OtherField {
    /// The value, printed.
    fn field(&self) -> Field;
}

macro_rules! typed {
    ($($($type:ty),+ => |$value:ident| $field:expr;)+) => {$($(
        impl TypedField for Capture<'_, $type> {
            fn field(&self) -> Field {
                let $value = self.0;
                $field
            }
        }
    )+)+};
}

typed! {
    u32 => |number| Field::Number((*number).into());
    u64 => |number| Field::Number(*number);
    usize => |number| Field::Number(*number as u64);
    &str, String, &String, alloc::boxed::Box<str>, alloc::sync::Arc<str> => |text| Field::Text(text[..].into());
}

impl<T: Debug + ?Sized> OtherField for &Capture<'_, T> {
    fn field(&self) -> Field {
        Field::Printed(format!("{:?}", self.0))
    }
}
