//! Hash tables whose order is the same in every run of a simulation, and random otherwise.

use core::hash::BuildHasher;

use foldhash::fast::SeedableRandomState;

pub(crate) type HashMap<K, V> = hashbrown::HashMap<K, V, Seeded>;
pub(crate) type HashSet<K> = hashbrown::HashSet<K, Seeded>;

#[derive(Clone, Debug)]
pub(crate) struct Seeded(SeedableRandomState);

impl Default for Seeded {
    fn default() -> Self {
        Self(match crate::ambient::is_simulated() {
            true => SeedableRandomState::fixed(),
            false => SeedableRandomState::random(),
        })
    }
}

impl BuildHasher for Seeded {
    type Hasher = <SeedableRandomState as BuildHasher>::Hasher;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
