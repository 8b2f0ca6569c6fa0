//! The promises that every run must keep.

use std::collections::{BTreeMap, BTreeSet};

use crate::failure::{Breach, Failure};
use crate::fault::Fault;
use crate::record::{Landing, Order, Run, Trouble};
use crate::timeline::{Focus, quoted, story};

/// Where requests are meant to land.
#[derive(Clone, Default)]
pub(crate) struct Expected {
    /// The resources that every acknowledged request must reach, each with whether it is a log.
    pub(crate) everywhere: BTreeSet<(String, bool)>,
    /// How often each request landed at each resource when nothing was wrong.
    usual: BTreeMap<(usize, String, bool), usize>,
    /// The most landings that an action had under one key, by resource and action.
    usual_of_action: BTreeMap<(String, String), usize>,
    /// The requests that were refused then.
    usually_refused: BTreeSet<usize>,
}

impl Expected {
    pub(crate) fn learn(&mut self, calm: &Run) {
        for it in &calm.landings {
            let same = |other: &&Landing| {
                (&other.resource, &other.key, &other.action) == (&it.resource, &it.key, &it.action)
            };
            let place = (it.resource.clone(), it.action.clone().unwrap_or_default());
            let most = self.usual_of_action.entry(place).or_default();
            *most = calm.landings.iter().filter(same).count().max(*most);
        }
        for (number, order) in calm.orders.iter().enumerate() {
            if order.answer.as_ref().is_some_and(|it| it.status >= 400) {
                self.usually_refused.insert(number);
            }
            for it in order.landings(&calm.landings) {
                *self
                    .usual
                    .entry((number, it.resource.clone(), it.is_logged))
                    .or_default() += 1;
            }
        }
    }
}

pub(crate) fn check(run: &Run, expected: &Expected) -> Result<(), Failure> {
    let fail = |breach, message: String, focus: Focus| Err(failure(run, breach, message, &focus));
    for trouble in &run.troubles {
        match trouble {
            Trouble::Disturbed => {
                let why = "the scenario is not deterministic: a real thread or timer woke one of its tasks";
                return fail(Breach::NotDeterministic, why.into(), Focus::default());
            }
            Trouble::Spinning => {
                let why = "a task spins, or the scenario is too long: it took millions of steps";
                return fail(Breach::NoProgress, why.into(), Focus::default());
            }
            _ => {}
        }
    }
    if let Some((first, second)) = repeated(run, expected) {
        let action = match (&first.action, &second.action) {
            (Some(one), Some(other)) if one != other => {
                format!("one effect, as action {one:?} and as {other:?},")
            }
            (Some(name), _) | (_, Some(name)) => format!("action {name:?}"),
            (None, None) => "an effect outside the journal".into(),
        };
        let (resource, body) = (&first.resource, quoted(&second.body));
        let times = format!("at {:.3?} and at {:.3?}", first.at, second.at);
        let mut focus = focus(run, |order| order.is_in(&second.key, &second.body));
        focus.keys.extend([first.key.clone(), second.key.clone()]);
        focus.until = Some(second.at);
        let message = format!("{action} landed twice: {resource} got {body} {times}");
        return fail(Breach::LandedTwice, message, focus);
    }
    let is_cut_off = |fault: &Fault| fault.is_crash() || *fault == Fault::Freeze;
    let with_logs = !run.faults.iter().any(is_cut_off);
    let about = |order: &Order| focus(run, |other| std::ptr::eq(other, order));
    if let Some((order, place)) = missing(&run.orders, &run.landings, expected, with_logs) {
        let (request, mark) = (&order.request, quoted(&order.mark));
        let message = format!("{request} was acknowledged, and {mark} never landed {place}");
        return fail(Breach::Lost, message, about(order));
    }
    for (number, order) in run.orders.iter().enumerate() {
        let Some(answer) = order.answer.as_ref().filter(|it| it.status >= 400) else {
            continue;
        };
        // What it does when nothing is wrong, such as a charge and its refund, is the program's
        // choice.
        let usual = expected
            .usual
            .iter()
            .filter(|(it, _)| it.0 == number && !it.2);
        let landed = order
            .landings(&run.landings)
            .filter(|it| !it.is_logged)
            .count();
        if expected.usually_refused.contains(&number)
            && landed == usual.map(|it| it.1).sum::<usize>()
        {
            continue;
        }
        if let Some(landing) = order.landings(&run.landings).find(|it| !it.is_logged) {
            let (request, status, resource) = (&order.request, answer.status, &landing.resource);
            let message = format!("{request} was refused with {status}, and landed at {resource}");
            return fail(Breach::RefusedButLanded, message, about(order));
        }
    }
    if let Some(trouble) = run.troubles.first() {
        return match trouble.clone() {
            Trouble::Unknown(name, key) => {
                let mut focus = focus(run, |order| {
                    run.writes
                        .iter()
                        .any(|it| it.0 == key && order.is_in(&it.0, &it.1))
                });
                focus.keys.push(key);
                fail(
                    Breach::StaysUnknown,
                    format!("action {name:?} stays unknown"),
                    focus,
                )
            }
            Trouble::SlowShutdown(why) => fail(Breach::SlowShutdown, why, Focus::default()),
            Trouble::Down(why) => fail(Breach::NoProgress, why, Focus::default()),
            Trouble::Disturbed | Trouble::Spinning => Ok(()),
        };
    }
    match run.orders.iter().find(|order| order.answer.is_none()) {
        Some(order) => {
            let message = format!("{} never got a final answer", order.request);
            fail(Breach::NoProgress, message, about(order))
        }
        None => Ok(()),
    }
}

pub(crate) fn failure(run: &Run, breach: Breach, mut message: String, focus: &Focus) -> Failure {
    let faults: Vec<_> = run.faults.iter().map(Fault::to_string).collect();
    message += &match faults.is_empty() {
        true => ", with no fault".into(),
        false => format!(", after {}", faults.join(" and then ")),
    };
    Failure {
        breach,
        message,
        timeline: story(&run.events, focus),
        seed: run.seed,
    }
}

/// Fails unless `again` is the same as `run`.
pub(crate) fn same(run: &Run, again: &Run) -> Result<(), Failure> {
    if run == again {
        return Ok(());
    }
    let mut pairs = run.replayed_events().zip(again.replayed_events());
    let line = |event| crate::timeline::line(event, 1);
    let timeline = match pairs.find(|(one, other)| one != other) {
        Some((one, other)) => format!("In one run:\n{}In the other:\n{}", line(one), line(other)),
        None => "The events agree, but the bodies or the number of steps differ.\n".into(),
    };
    let message = "the scenario is not deterministic: one seed gave two different runs. Look for the \
                   real clock, randomness, the order of a HashMap, or state that outlives a process";
    Err(Failure {
        breach: Breach::NotDeterministic,
        message: message.into(),
        timeline,
        seed: run.seed,
    })
}

/// An acknowledged request that has not landed, and where it should have.
pub(crate) fn missing<'a>(
    orders: &'a [Order],
    landings: &[Landing],
    expected: &Expected,
    with_logs: bool,
) -> Option<(&'a Order, String)> {
    let mut acknowledged = orders
        .iter()
        .enumerate()
        .filter(|it| it.1.is_acknowledged());
    acknowledged.find_map(|(number, order)| {
        let usual = expected.usual.iter().filter(|(it, _)| it.0 == number);
        let usual = usual
            .map(|((_, name, is_log), &count)| (name, *is_log, if *is_log { 1 } else { count }));
        let everywhere = expected.everywhere.iter().map(|it| (&it.0, it.1, 1));
        let places: Vec<_> = usual.chain(everywhere).collect();
        let mut due = places.iter().filter(|(_, is_log, _)| with_logs || !is_log);
        let count = |name: &String| {
            order
                .landings(landings)
                .filter(|it| it.resource == *name)
                .count()
        };
        match due.find(|place| count(place.0) < place.2) {
            Some((name, _, 1)) => Some((order, format!("at {name}"))),
            Some((name, _, usual)) => Some((order, format!("at {name} all of its {usual} times"))),
            None if with_logs && places.is_empty() && order.landings(landings).next().is_none() => {
                Some((
                    order,
                    "anywhere (if it is sent on in another form, set its `mark`)".into(),
                ))
            }
            None => None,
        }
    })
}

/// Two landings that are alike, or more of one request's or action's than it usually has. Landings
/// with one body are alike unless they have different keys, which different requests have marked.
fn repeated<'a>(run: &'a Run, expected: &Expected) -> Option<(&'a Landing, &'a Landing)> {
    let effects: Vec<_> = run
        .landings
        .iter()
        .filter(|it| !it.is_logged && !it.is_declined)
        .collect();
    let marks = |it: &Landing| {
        Vec::from_iter(
            run.orders
                .iter()
                .map(|order| order.is_in(&it.key, &it.body)),
        )
    };
    effects.iter().enumerate().find_map(|(index, &second)| {
        let earlier = || {
            effects[..index]
                .iter()
                .copied()
                .filter(|it| it.resource == second.resource)
        };
        let alike =
            earlier().find(|first| first.body == second.body && marks(first) == marks(second));
        let too_many = run.orders.iter().enumerate().find_map(|(number, order)| {
            let usual = expected
                .usual
                .get(&(number, second.resource.clone(), false));
            let own = || earlier().filter(|it| order.is_in(&it.key, &it.body));
            let is_extra =
                order.is_in(&second.key, &second.body) && own().count() >= *usual.unwrap_or(&1);
            is_extra.then(|| own().next_back())?
        });
        let same_action = second.action.clone().and_then(|action| {
            let usual = expected
                .usual_of_action
                .get(&(second.resource.clone(), action));
            let own =
                || earlier().filter(|it| (&it.key, &it.action) == (&second.key, &second.action));
            (own().count() >= *usual.unwrap_or(&1)).then(|| own().next_back())?
        });
        Some((alike.or(too_many).or(same_action)?, second))
    })
}

/// The requests for which `is_about` holds, and the keys of their writes.
fn focus(run: &Run, is_about: impl Fn(&Order) -> bool) -> Focus {
    let orders = || run.orders.iter().enumerate().filter(|it| is_about(it.1));
    let writes = run
        .writes
        .iter()
        .filter(|it| orders().any(|(_, order)| order.is_in(&it.0, &it.1)));
    Focus {
        requests: orders().map(|it| it.0).collect(),
        keys: writes.map(|it| it.0.clone()).collect(),
        until: None,
    }
}
