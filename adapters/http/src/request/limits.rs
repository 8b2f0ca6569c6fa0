use tidegate_core::__private::check_count;
use tidegate_core::SettingError;

/// What a [`FairLayer`](crate::FairLayer) allows requests that hold no permit.
///
/// ```
/// # use tidegate_http::FairLimits;
/// let limits = FairLimits::builder().streams_per_tenant(100).build()?;
/// # Ok::<(), tidegate_core::SettingError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FairLimits {
    pub(super) queued_bytes: usize,
    pub(super) streams_per_tenant: usize,
    pub(super) streams_total: usize,
    pub(super) stalled_per_tenant: usize,
    pub(super) stalled_total: usize,
}

impl FairLimits {
    /// Starts from the defaults.
    pub fn builder() -> FairLimitsBuilder {
        FairLimitsBuilder(Self::default())
    }
}

impl Default for FairLimits {
    fn default() -> Self {
        Self::for_descriptors(descriptor_limit())
    }
}

impl FairLimits {
    /// Streams must leave descriptors for other tenants, and for probes.
    fn for_descriptors(limit: usize) -> Self {
        Self {
            queued_bytes: 64 << 20,
            streams_per_tenant: (limit / 2).clamp(1, 4096),
            streams_total: (limit / 4 * 3).clamp(1, 12_288),
            stalled_per_tenant: 1024,
            stalled_total: 4096,
        }
    }
}

fn descriptor_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}

/// Builds [`FairLimits`]. None of them may be zero.
#[derive(Clone, Debug)]
#[must_use]
pub struct FairLimitsBuilder(FairLimits);

impl FairLimitsBuilder {
    /// The memory for the bodies of HTTP/2 requests that wait for a permit, which must be read
    /// meanwhile. The last eighth is kept for tenants that hold little. The default is 64 MiB.
    pub fn queued_bytes(mut self, bytes: usize) -> Self {
        self.0.queued_bytes = bytes;
        self
    }

    /// The endless event streams and upgraded connections of one tenant. The default is 4,096, or
    /// half of the process's limit on file descriptors if that is less.
    pub fn streams_per_tenant(mut self, most: usize) -> Self {
        self.0.streams_per_tenant = most;
        self
    }

    /// The same for all tenants. The default is 12,288, or three quarters of that limit.
    pub fn streams_total(mut self, most: usize) -> Self {
        self.0.streams_total = most;
        self
    }

    /// How many of a tenant's requests may have lent their permits before its new ones are refused.
    /// The default is 1,024.
    pub fn stalled_per_tenant(mut self, most: usize) -> Self {
        self.0.stalled_per_tenant = most;
        self
    }

    /// How many requests in all may have lent their permits. One more is ended instead. The default
    /// is 4,096.
    pub fn stalled_total(mut self, most: usize) -> Self {
        self.0.stalled_total = most;
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<FairLimits, SettingError> {
        let limits = self.0;
        for (setting, value) in [
            ("queued_bytes", limits.queued_bytes),
            ("streams_per_tenant", limits.streams_per_tenant),
            ("streams_total", limits.streams_total),
            ("stalled_per_tenant", limits.stalled_per_tenant),
            ("stalled_total", limits.stalled_total),
        ] {
            check_count(setting, value as u64, 1, u64::MAX)?;
        }
        Ok(limits)
    }
}

#[cfg(test)]
mod tests {
    use super::FairLimits;

    #[test]
    fn streams_cannot_take_every_descriptor() {
        for (descriptors, streams) in [(1024, (512, 768)), (usize::MAX, (4096, 12_288))] {
            let limits = FairLimits::for_descriptors(descriptors);
            assert_eq!((limits.streams_per_tenant, limits.streams_total), streams);
        }
    }
}
