//! The names through which a path reaches its file.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::stable::MAX_LINKS;
use crate::stable::stamp::Identity;

/// Where a path leads at one moment. Every path in it is absolute, with no link before its last
/// component, as the paths of events are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// The symbolic links passed on the way.
    links: Vec<PathBuf>,
    /// The file, or the first name on the way to it that cannot be followed.
    pub(super) end: PathBuf,
    /// The folders that hold those names, and so send their events.
    folders: Vec<(PathBuf, Identity)>,
}

impl Route {
    /// Follows an absolute path one component at a time, as the kernel does.
    pub(super) fn resolve(path: &Path) -> Self {
        let mut route = Self::default();
        route.follow(path);
        let names = route.links.iter().chain([&route.end]);
        route.folders = names
            .filter_map(|name| {
                let folder = name.parent()?;
                Some((folder.to_owned(), Identity::of(&fs::metadata(folder).ok()?)))
            })
            .collect();
        route
    }

    /// The folders of all `routes`, each once.
    pub(super) fn folders_of(routes: &[&Self]) -> Vec<(PathBuf, Identity)> {
        let mut folders: Vec<_> = routes.iter().flat_map(|one| one.folders.clone()).collect();
        folders.sort_by(|(a, _), (b, _)| a.cmp(b));
        folders.dedup();
        folders
    }

    /// Whether creating, removing or renaming `name` can change where the path leads.
    pub(super) fn passes(&self, name: &Path) -> bool {
        let mut names = self.links.iter().chain([&self.end]);
        names.any(|known| known.starts_with(name))
    }

    /// Extends `end` by `path`, or returns `None` where the way is blocked.
    fn follow(&mut self, path: &Path) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = self.end.pop(),
                Component::Prefix(_) | Component::RootDir => self.end.push(component),
                Component::Normal(name) => {
                    self.end.push(name);
                    if fs::symlink_metadata(&self.end).ok()?.is_symlink() {
                        if self.links.len() == MAX_LINKS {
                            return None;
                        }
                        let target = fs::read_link(&self.end).ok()?;
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.follow(&target)?;
                    }
                }
            }
        }
        Some(())
    }
}
