//! How much of the scheduler a kind of policy uses.
//!
//! A `StaticPolicy` has one lane and no overload control, and its types say so. Firmware therefore
//! has neither the fields nor the code.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Index, IndexMut};
use core::panic::{RefUnwindSafe, UnwindSafe};

use crate::admission::Priority;

pub trait Mode: 'static {
    /// Whether [`Mode::Only`] holds anything.
    const FULL: bool;
    /// Every lane, the most urgent first.
    const LANES: &'static [Self::Lane];

    /// Names a lane, in which the requests of one priority wait.
    type Lane: Copy;
    /// A `T` for each lane.
    type Lanes<T: Empty>: Empty + IndexMut<Self::Lane, Output = T>;
    /// A `T` that may be used only if the mode is `FULL`.
    type Only<T: Empty>: Empty + DerefMut<Target = T>;
    /// The path that is taken while overload control is not engaged.
    type Short: Path;
    /// A `bool` if the mode is `FULL`. Otherwise it takes no room, and is never set.
    type Flag: Copy + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe;
    const SET: Self::Flag;
    const UNSET: Self::Flag;

    fn is_set(flag: Self::Flag) -> bool;
    fn lane(priority: Priority) -> Self::Lane;
    fn priority(lane: Self::Lane) -> Priority;
}

/// What a step of the scheduler may take for granted. The hot ones are compiled for each.
pub trait Path {
    /// That overload control is not engaged, and so that the pool charges by count.
    const IS_UNENGAGED: bool;
}

#[derive(Debug)]
pub enum General {}

impl Path for General {
    const IS_UNENGAGED: bool = false;
}

#[cfg(feature = "alloc")]
#[derive(Debug)]
pub enum Unengaged {}

#[cfg(feature = "alloc")]
impl Path for Unengaged {
    const IS_UNENGAGED: bool = true;
}

/// A value with which a `const` constructor can begin.
pub trait Empty {
    const EMPTY: Self;
}

/// Deficit round robin, and nothing else.
#[derive(Debug)]
pub enum Plain {}

impl Mode for Plain {
    const FULL: bool = false;
    const LANES: &'static [()] = &[()];

    type Lane = ();
    type Lanes<T: Empty> = One<T>;
    type Only<T: Empty> = Absent<T>;
    // One path, so that nothing is compiled twice.
    type Short = General;
    type Flag = ();
    const SET: () = ();
    const UNSET: () = ();

    #[inline(always)]
    fn is_set((): ()) -> bool {
        false
    }

    #[inline(always)]
    fn lane(_: Priority) {}

    #[inline(always)]
    fn priority((): ()) -> Priority {
        Priority::Normal
    }
}

/// With priorities, costs, quotas, deadlines and a size that can adapt.
#[cfg(feature = "alloc")]
#[derive(Debug)]
pub enum Full {}

#[cfg(feature = "alloc")]
impl Mode for Full {
    const FULL: bool = true;
    const LANES: &'static [Priority] = &[Priority::High, Priority::Normal, Priority::Low];

    type Lane = Priority;
    type Lanes<T: Empty> = One<[T; 3]>;
    type Only<T: Empty> = One<T>;
    type Short = Unengaged;
    type Flag = bool;
    const SET: bool = true;
    const UNSET: bool = false;

    #[inline(always)]
    fn is_set(flag: bool) -> bool {
        flag
    }

    #[inline(always)]
    fn lane(priority: Priority) -> Priority {
        priority
    }

    #[inline(always)]
    fn priority(lane: Priority) -> Priority {
        lane
    }
}

#[derive(Debug)]
pub struct One<T>(T);

#[derive(Debug)]
pub struct Absent<T>(PhantomData<T>);

impl<T: Empty> Empty for One<T> {
    const EMPTY: Self = Self(T::EMPTY);
}

impl<T: Empty> Empty for [T; 3] {
    const EMPTY: Self = [T::EMPTY; 3];
}

impl Empty for u32 {
    const EMPTY: Self = 0;
}

impl<T> Empty for Absent<T> {
    const EMPTY: Self = Self(PhantomData);
}

impl<T> Index<()> for One<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (): ()) -> &T {
        &self.0
    }
}

impl<T> IndexMut<()> for One<T> {
    #[inline(always)]
    fn index_mut(&mut self, (): ()) -> &mut T {
        &mut self.0
    }
}

impl<T> Index<Priority> for One<[T; 3]> {
    type Output = T;

    #[inline(always)]
    fn index(&self, lane: Priority) -> &T {
        &self.0[lane as usize]
    }
}

impl<T> IndexMut<Priority> for One<[T; 3]> {
    #[inline(always)]
    fn index_mut(&mut self, lane: Priority) -> &mut T {
        &mut self.0[lane as usize]
    }
}

impl<T> Deref for One<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for One<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Deref for Absent<T> {
    type Target = T;

    fn deref(&self) -> &T {
        unreachable!("every use is behind `Mode::FULL`")
    }
}

impl<T> DerefMut for Absent<T> {
    fn deref_mut(&mut self) -> &mut T {
        unreachable!("every use is behind `Mode::FULL`")
    }
}
