//! From the bytes of files that have settled to the user's value.

use std::path::PathBuf;

use tidegate_core::BoxError;
use tidegate_core::stable::Reading;

use super::text;
use crate::stable::{FileError, FileErrorKind, FileOptions, proof};

type Readings = [Reading<Vec<u8>>];
type Parse<I, T> = Box<dyn FnMut(&I) -> Result<T, BoxError> + Send>;

/// The user's parser, over one text file or the bytes of every file in order.
pub(super) enum Parser<T> {
    Text(Parse<str, T>),
    Bytes(Parse<Readings, T>),
}

impl<T> Parser<T> {
    /// Checks each file's proofs, and then parses.
    pub(super) fn load(
        &mut self,
        names: &[PathBuf],
        readings: &Readings,
        options: &FileOptions,
    ) -> Result<T, FileError> {
        let parsed = match self {
            Self::Text(parse) => text::decode(readings[0].bytes()).and_then(|text| {
                let (empty, bytes) = (text.trim().is_empty(), readings[0].bytes());
                prove(empty, bytes, text.as_bytes(), options)?;
                proof::contained(|| parse(&text))
            }),
            Self::Bytes(parse) => {
                for (name, bytes) in names.iter().zip(readings.iter().map(Reading::bytes)) {
                    prove(bytes.is_empty(), bytes, bytes, options)
                        .map_err(|kind| FileError::new(name, kind))?;
                }
                proof::contained(|| parse(readings))
            }
        };
        parsed.map_err(|kind| FileError::of_set(names, kind))
    }

    /// The value of optional files that are not there.
    pub(super) fn load_nothing(&mut self, names: &[PathBuf]) -> Result<T, FileError> {
        let nothing: Vec<_> = names.iter().map(|_| Reading::new(Vec::new())).collect();
        let parsed = proof::contained(|| match self {
            Self::Text(parse) => parse(""),
            Self::Bytes(parse) => parse(&nothing),
        });
        parsed.map_err(|kind| FileError::of_set(names, kind))
    }
}

fn prove(
    empty: bool,
    bytes: &[u8],
    text: &[u8],
    options: &FileOptions,
) -> Result<(), FileErrorKind> {
    match empty && !options.watch.allow_empty {
        true => Err(FileErrorKind::Empty),
        false => proof::check(bytes, text, options),
    }
}
