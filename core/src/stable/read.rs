//! Drives a [`Comparison`] over a source.

use super::{Agreement, Comparison, Fingerprint, ReadError, Reading};

/// Calls `source` until two readings in a row agree, at most 8 times, and returns the later.
///
/// Each call must look at the subject afresh. A reading is dropped before the next is taken.
/// [`Comparison::with_max_reads`] sets another limit.
///
/// # Errors
///
/// [`ReadError::Unstable`] at the limit, or [`ReadError::Unreadable`] as soon as `source` fails.
///
/// ```
/// use std::convert::Infallible;
/// use tidegate_core::stable::{self, ReadError, Reading};
///
/// let mut counter = 0_u32;
/// let never_still = stable::read(|| {
///     counter += 1;
///     Ok::<_, Infallible>(Reading::new(counter.to_le_bytes()))
/// });
/// assert!(matches!(never_still, Err(ReadError::Unstable(e)) if e.reads() == 8));
/// ```
pub fn read<B, E>(
    source: impl FnMut() -> Result<Reading<B>, E>,
) -> Result<Reading<B>, ReadError<E>> {
    Comparison::new().read(source)
}

/// [`read`] for a source that waits.
///
/// A source whose future must borrow it mutably can use [`read_into_async`], or feed a
/// [`Comparison`] itself.
///
/// # Errors
///
/// As for [`read`].
///
/// ```
/// use tidegate_core::stable::{self, Reading};
///
/// async fn fetch() -> std::io::Result<Vec<u8>> {
///     Ok(b"routes".to_vec())
/// }
///
/// # futures_lite::future::block_on(async {
/// let reading = stable::read_async(async || fetch().await.map(Reading::new)).await.unwrap();
/// assert_eq!(reading.bytes(), b"routes");
/// # });
/// ```
///
/// # Cancel safety
///
/// Dropping the future drops the source's own future and loses only the readings taken so far.
pub async fn read_async<B, E, F: Future<Output = Result<Reading<B>, E>>>(
    source: impl FnMut() -> F,
) -> Result<Reading<B>, ReadError<E>> {
    Comparison::new().read_async(source).await
}

/// [`read`] into one buffer, which every reading overwrites.
///
/// `source` copies the subject to the start of the buffer and returns its length. If the subject
/// does not fit, it returns that length all the same.
///
/// # Errors
///
/// As for [`read`], and [`ReadError::BufferTooSmall`]. After an error the buffer may hold a torn
/// reading.
///
/// ```
/// use core::convert::Infallible;
/// use core::sync::atomic::{AtomicU8, Ordering::Acquire};
/// use tidegate_core::stable;
///
/// // An interrupt rewrites this.
/// static SAMPLE: [AtomicU8; 4] = [const { AtomicU8::new(7) }; 4];
///
/// let mut buffer = [0; 16];
/// let reading = stable::read_into(&mut buffer, |buffer| {
///     for (to, from) in buffer.iter_mut().zip(&SAMPLE) {
///         *to = from.load(Acquire);
///     }
///     Ok::<_, Infallible>(SAMPLE.len())
/// });
/// assert_eq!(reading.unwrap().bytes(), [7; 4]);
/// ```
pub fn read_into<E>(
    buffer: &mut [u8],
    source: impl FnMut(&mut [u8]) -> Result<usize, E>,
) -> Result<Reading<&[u8]>, ReadError<E>> {
    Comparison::new().read_into(buffer, source)
}

/// [`read_into`] for a source that waits, such as a device on a bus.
///
/// Where the future must be `Send`, give an `async move` closure that owns what it uses. The
/// compiler cannot prove that of one that borrows.
///
/// # Errors
///
/// As for [`read_into`].
///
/// ```
/// use tidegate_core::stable;
///
/// async fn read_clock_registers(into: &mut [u8]) -> Result<usize, ()> {
///     into[..3].copy_from_slice(&[23, 59, 59]);
///     Ok(3)
/// }
///
/// # futures_lite::future::block_on(async {
/// let mut buffer = [0; 8];
/// let time = stable::read_into_async(&mut buffer, read_clock_registers).await.unwrap();
/// assert_eq!(time.bytes(), [23, 59, 59]);
/// # });
/// ```
///
/// # Cancel safety
///
/// Dropping the future drops the source's own future, and may leave a torn reading in the buffer.
pub async fn read_into_async<E>(
    buffer: &mut [u8],
    source: impl AsyncFnMut(&mut [u8]) -> Result<usize, E>,
) -> Result<Reading<&[u8]>, ReadError<E>> {
    Comparison::new().read_into_async(buffer, source).await
}

impl Comparison {
    /// [`read`] under this comparison's limit.
    pub fn read<B, E>(
        mut self,
        mut source: impl FnMut() -> Result<Reading<B>, E>,
    ) -> Result<Reading<B>, ReadError<E>> {
        loop {
            let reading = source().map_err(ReadError::Unreadable)?;
            if self.agrees(reading.fingerprint())? {
                return Ok(reading);
            }
        }
    }

    /// [`read_async`] under this comparison's limit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses the same.
    pub async fn read_async<B, E, F: Future<Output = Result<Reading<B>, E>>>(
        mut self,
        mut source: impl FnMut() -> F,
    ) -> Result<Reading<B>, ReadError<E>> {
        loop {
            let reading = source().await.map_err(ReadError::Unreadable)?;
            if self.agrees(reading.fingerprint())? {
                return Ok(reading);
            }
        }
    }

    /// [`read_into`] under this comparison's limit.
    pub fn read_into<E>(
        mut self,
        buffer: &mut [u8],
        mut source: impl FnMut(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Reading<&[u8]>, ReadError<E>> {
        loop {
            let length = source(buffer).map_err(ReadError::Unreadable)?;
            let fingerprint = fingerprint(buffer, length)?;
            if self.agrees(&fingerprint)? {
                return Ok(Reading::from_parts(&buffer[..length], fingerprint));
            }
        }
    }

    /// [`read_into_async`] under this comparison's limit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses the same.
    pub async fn read_into_async<E>(
        mut self,
        buffer: &mut [u8],
        mut source: impl AsyncFnMut(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Reading<&[u8]>, ReadError<E>> {
        loop {
            let length = source(buffer).await.map_err(ReadError::Unreadable)?;
            let fingerprint = fingerprint(buffer, length)?;
            if self.agrees(&fingerprint)? {
                return Ok(Reading::from_parts(&buffer[..length], fingerprint));
            }
        }
    }

    fn agrees<E>(&mut self, reading: &Fingerprint) -> Result<bool, ReadError<E>> {
        match self.observe(reading) {
            Agreement::Agreed => Ok(true),
            Agreement::ReadAgain => Ok(false),
            Agreement::Unstable(unstable) => Err(ReadError::Unstable(unstable)),
        }
    }
}

fn fingerprint<E>(buffer: &[u8], length: usize) -> Result<Fingerprint, ReadError<E>> {
    let capacity = buffer.len();
    buffer
        .get(..length)
        .map(Fingerprint::of)
        .ok_or(ReadError::BufferTooSmall { length, capacity })
}
