use alloc::sync::Weak;
use alloc::vec::Vec;

/// Something that keeps a slot for a scope until the scope ends.
pub(crate) trait Dependency: Send + Sync {
    fn scope_ended(&self, id: usize);
}

/// Those to tell when a scope ends. Most scopes have at most one, which costs no allocation.
#[derive(Default)]
pub(super) struct Dependencies {
    first: Option<Weak<dyn Dependency>>,
    rest: Vec<Weak<dyn Dependency>>,
}

impl Dependencies {
    pub(super) fn add(&mut self, dependency: Weak<dyn Dependency>) {
        if self.iter().any(|known| known.ptr_eq(&dependency)) {
            return;
        }
        if !self.first.as_ref().is_some_and(is_alive) {
            self.first = Some(dependency);
            return;
        }
        if self.rest.len() == self.rest.capacity() {
            self.rest.retain(is_alive);
        }
        self.rest.push(dependency);
    }

    #[inline]
    pub(super) fn leave(&self, scope: usize) {
        if self.first.is_some() {
            for dependency in self.iter().filter_map(Weak::upgrade) {
                dependency.scope_ended(scope);
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Weak<dyn Dependency>> {
        self.first.iter().chain(&self.rest)
    }
}

fn is_alive(dependency: &Weak<dyn Dependency>) -> bool {
    dependency.strong_count() > 0
}
