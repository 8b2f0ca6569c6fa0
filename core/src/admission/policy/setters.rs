/// The setters that both builders have, over a field `self.0.limits`.
macro_rules! limit_setters {
    () => {
        /// The most permits that one tenant may hold. By default, all of them.
        pub const fn per_tenant_limit(mut self, permits: usize) -> Self {
            self.0.limits.per_tenant_limit = permits;
            self
        }

        /// Keeps the last `permits` free permits for tenants below their share, so that a newcomer
        /// starts at once behind another's long jobs. At most the pool; 0 by default.
        ///
        /// A tenant's share is its weighted part of the other permits, rounded down but at least 1.
        /// Weights are exact only with no reserve. A pool that sizes itself reserves at most an
        /// eighth of its permits.
        pub const fn reserve(mut self, permits: usize) -> Self {
            self.0.limits.reserve = permits;
            self
        }

        /// The most waiters that one tenant may have: up to 65,536, and 1,024 by default. With 0
        /// nothing queues.
        pub const fn queue_per_tenant(mut self, waiters: usize) -> Self {
            self.0.limits.queue_per_tenant = waiters;
            self
        }

        /// The most waiters in all: up to 65,536, and 4,096 by default. With 0 nothing queues.
        pub const fn queue_total(mut self, waiters: usize) -> Self {
            self.0.limits.queue_total = waiters;
            self
        }

        /// What happens when the total queue is full. By default the longest queue gives way.
        pub const fn overflow(mut self, overflow: $crate::admission::Overflow) -> Self {
            self.0.limits.overflow = overflow;
            self
        }

        /// When charging by time, the most permit-time that a tenant can owe: from 1 ms to a day,
        /// and 60 s by default. Keep it above the longest job.
        pub const fn max_debt(mut self, debt: core::time::Duration) -> Self {
            self.0.limits.max_debt = debt;
            self
        }
    };
}
