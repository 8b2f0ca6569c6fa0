use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use hashbrown::HashMap;

use super::SuperviseOptions;
use crate::SettingError;
use crate::readiness::check_name;

/// The services as declared cannot be run. None was started.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// Two services have one name.
    #[error("two services are named {name:?}")]
    #[non_exhaustive]
    Duplicate {
        /// The name.
        name: String,
    },
    /// A service needs one that was never declared.
    #[error("service {service:?} needs {need:?}, but there is no such service")]
    #[non_exhaustive]
    Unknown {
        /// The service in need.
        service: String,
        /// The name that it gave.
        need: String,
    },
    /// A service that the process needs has an optional one among its needs.
    #[error(
        "service {service:?} needs {need:?}, which is optional: make both optional, or neither"
    )]
    #[non_exhaustive]
    NeedsOptional {
        /// The service in need.
        service: String,
        /// The optional one.
        need: String,
    },
    /// Services need each other in a circle.
    #[error("services need each other in a cycle: {services:?}")]
    #[non_exhaustive]
    Cycle {
        /// Each needs the next, and the last is the first again.
        services: Vec<String>,
    },
    /// A name or an option is out of range.
    #[error("service {service:?}: {error}")]
    #[non_exhaustive]
    Setting {
        /// Whose it is.
        service: String,
        /// What is wrong with it.
        #[source]
        error: SettingError,
    },
}

/// Who needs whom, by index.
pub(super) struct Graph {
    pub(super) needs: Vec<Vec<usize>>,
    /// The longest chain of dependants above each service. Services stop in this order.
    pub(super) height: Vec<usize>,
}

impl Graph {
    pub(super) fn new(services: &[(&str, &SuperviseOptions)]) -> Result<Self, StartError> {
        let mut by_name = HashMap::new();
        for (index, &(name, options)) in services.iter().enumerate() {
            check_name(name)
                .and(SettingError::check_nonzero(
                    "start_deadline",
                    options.start_deadline,
                ))
                .and(options.period.map_or(Ok(()), |period| {
                    SettingError::check_nonzero("period", period)
                }))
                .map_err(|error| StartError::Setting {
                    service: name.into(),
                    error,
                })?;
            if by_name.insert(name, index).is_some() {
                return Err(StartError::Duplicate { name: name.into() });
            }
        }
        let mut needs = Vec::new();
        for &(name, options) in services {
            let resolve = |need: &String| {
                let unknown = || StartError::Unknown {
                    service: name.into(),
                    need: need.clone(),
                };
                let index = *by_name.get(need.as_str()).ok_or_else(unknown)?;
                if services[index].1.is_optional && !options.is_optional {
                    let (service, need) = (name.into(), need.clone());
                    return Err(StartError::NeedsOptional { service, need });
                }
                Ok(index)
            };
            needs.push(
                options
                    .needs
                    .iter()
                    .map(resolve)
                    .collect::<Result<Vec<_>, _>>()?,
            );
        }
        match heights(&needs) {
            Ok(height) => Ok(Self { needs, height }),
            Err(cycle) => Err(StartError::Cycle {
                services: cycle
                    .into_iter()
                    .map(|index| services[index].0.into())
                    .collect(),
            }),
        }
    }

    /// For each service, whether it is one of `roots` or something they need.
    pub(super) fn reachable(&self, roots: impl Iterator<Item = usize>) -> Vec<bool> {
        let mut reached = vec![false; self.needs.len()];
        let mut todo: Vec<_> = roots.collect();
        while let Some(service) = todo.pop() {
            if !core::mem::replace(&mut reached[service], true) {
                todo.extend(&self.needs[service]);
            }
        }
        reached
    }
}

/// Peels off services that nothing needs. What remains is needed by a cycle, or is one.
fn heights(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut dependants = vec![0; needs.len()];
    needs
        .iter()
        .flatten()
        .for_each(|&need| dependants[need] += 1);
    let mut height = vec![0; needs.len()];
    let mut free: Vec<_> = (0..needs.len())
        .filter(|&service| dependants[service] == 0)
        .collect();
    while let Some(service) = free.pop() {
        for &need in &needs[service] {
            height[need] = height[need].max(height[service] + 1);
            dependants[need] -= 1;
            if dependants[need] == 0 {
                free.push(need);
            }
        }
    }

    let remaining = || (0..needs.len()).filter(|&service| dependants[service] > 0);
    let Some(mut next) = remaining().next() else {
        return Ok(height);
    };
    let mut walk = vec![next];
    loop {
        next = remaining()
            .find(|&other| needs[other].contains(&next))
            .unwrap_or(next);
        let seen = walk.iter().position(|&service| service == next);
        walk.push(next);
        if let Some(start) = seen {
            return Err(walk.drain(start..).rev().collect());
        }
    }
}

crate::error::debug_as_sentence!(StartError);
