use alloc::string::ToString;
use core::error::Error;
use core::fmt;

use super::class::Mark;
use super::sources;

/// Prints an error and all its causes as one sentence. A cause that a message already quotes is
/// not repeated.
#[derive(Clone, Copy)]
pub struct Chain<'a>(pub &'a (dyn Error + 'static));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sentence = self.0.to_string();
        for cause in sources(self.0).skip(1).filter(|cause| !cause.is::<Mark>()) {
            let cause = cause.to_string();
            if !sentence.contains(&cause) {
                sentence.extend([": ", &cause]);
            }
        }
        f.write_str(&sentence)
    }
}

/// The sentence in quotes, with its control characters escaped, as a log wants it.
impl fmt::Debug for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}
