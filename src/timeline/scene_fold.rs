//! The analyses that share a sweep.

use super::{Scene, Setting};

/// The parts of a [`Scene`] that an analysis looks at. Those that no analysis of the sweep wants are empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wants {
    /// Also the barriers, and the collectives in the background.
    pub ops: bool,
    pub classes: bool,
    pub launches: bool,
    pub threads: WantedThreads,
}

/// Each level includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WantedThreads {
    #[default]
    None,
    /// Those that the devices can wait for.
    Driving,
    All,
}

impl Wants {
    pub fn and(self, other: Self) -> Self {
        Self {
            ops: self.ops || other.ops,
            classes: self.classes || other.classes,
            launches: self.launches || other.launches,
            threads: self.threads.max(other.threads),
        }
    }

    pub fn has_threads(self) -> bool {
        self.classes || self.launches || self.threads != WantedThreads::None
    }
}

/// An analysis of a process's scenes. They are read on any thread, and merged one at a time in the order of time.
pub(crate) trait SceneFold: Sync {
    /// What one scene comes to.
    type Part: Send;
    type Sums;
    type Outcome;

    fn wants(&self) -> Wants;

    fn start(&self, setting: &Setting) -> Self::Sums;

    /// It must not use rayon.
    fn read(&self, scene: &Scene) -> Self::Part;

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part);

    fn finish(self, sums: Self::Sums, setting: &Setting) -> Self::Outcome;
}

impl<A: SceneFold, B: SceneFold> SceneFold for (A, B) {
    type Part = (A::Part, B::Part);
    type Sums = (A::Sums, B::Sums);
    type Outcome = (A::Outcome, B::Outcome);

    fn wants(&self) -> Wants {
        self.0.wants().and(self.1.wants())
    }

    fn start(&self, setting: &Setting) -> Self::Sums {
        (self.0.start(setting), self.1.start(setting))
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        (self.0.read(scene), self.1.read(scene))
    }

    fn merge(&self, sums: &mut Self::Sums, (first, second): Self::Part) {
        self.0.merge(&mut sums.0, first);
        self.1.merge(&mut sums.1, second);
    }

    fn finish(self, (first, second): Self::Sums, setting: &Setting) -> Self::Outcome {
        (self.0.finish(first, setting), self.1.finish(second, setting))
    }
}

/// An analysis that is not always asked for, or does not apply to every process.
impl<F: SceneFold<Outcome: Default>> SceneFold for Option<F> {
    type Part = Option<F::Part>;
    type Sums = Option<F::Sums>;
    type Outcome = F::Outcome;

    fn wants(&self) -> Wants {
        self.as_ref().map(F::wants).unwrap_or_default()
    }

    fn start(&self, setting: &Setting) -> Self::Sums {
        self.as_ref().map(|fold| fold.start(setting))
    }

    fn read(&self, scene: &Scene) -> Self::Part {
        self.as_ref().map(|fold| fold.read(scene))
    }

    fn merge(&self, sums: &mut Self::Sums, part: Self::Part) {
        if let (Some(fold), Some(sums), Some(part)) = (self, sums, part) {
            fold.merge(sums, part);
        }
    }

    fn finish(self, sums: Self::Sums, setting: &Setting) -> F::Outcome {
        self.zip(sums).map(|(fold, sums)| fold.finish(sums, setting)).unwrap_or_default()
    }
}

/// No analysis.
impl SceneFold for () {
    type Part = ();
    type Sums = ();
    type Outcome = ();

    fn wants(&self) -> Wants {
        Wants::default()
    }

    fn start(&self, _setting: &Setting) {}

    fn read(&self, _scene: &Scene) {}

    fn merge(&self, _sums: &mut (), _part: ()) {}

    fn finish(self, _sums: (), _setting: &Setting) {}
}
