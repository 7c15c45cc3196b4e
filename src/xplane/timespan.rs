//! An interval of time.

/// The time from `begin_ps` up to `end_ps`, in picoseconds from the capture's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timespan {
    begin_ps: i64,
    end_ps: i64,
}

impl Timespan {
    /// All of time.
    pub const ALL: Self = Self { begin_ps: i64::MIN, end_ps: i64::MAX };

    /// The span that starts at `begin_ps` and lasts `duration_ps`.
    #[inline]
    pub fn new(begin_ps: i64, duration_ps: u64) -> Self {
        Self { begin_ps, end_ps: begin_ps.saturating_add_unsigned(duration_ps) }
    }

    /// The span between two instants. It is empty if they are in the wrong order.
    #[inline]
    pub fn between(begin_ps: i64, end_ps: i64) -> Self {
        Self { begin_ps, end_ps: end_ps.max(begin_ps) }
    }

    /// The first instant.
    #[inline]
    pub fn begin_ps(self) -> i64 {
        self.begin_ps
    }

    /// The instant at which the span is over.
    #[inline]
    pub fn end_ps(self) -> i64 {
        self.end_ps
    }

    /// The length.
    #[inline]
    pub fn duration_ps(self) -> u64 {
        self.end_ps.wrapping_sub(self.begin_ps).cast_unsigned()
    }

    /// Whether `other` lies within this span. The two may share either end.
    #[inline]
    pub fn includes(self, other: Self) -> bool {
        self.begin_ps <= other.begin_ps && other.end_ps <= self.end_ps
    }

    /// Whether the two share an instant. Spans that only touch do not; one of no length is the instant at its start.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        self.begin_ps == other.begin_ps || (self.begin_ps < other.end_ps && other.begin_ps < self.end_ps)
    }

    /// The part that the two share, if they overlap.
    #[inline]
    pub fn intersection(self, other: Self) -> Option<Self> {
        self.overlaps(other).then(|| Self::between(self.begin_ps.max(other.begin_ps), self.end_ps.min(other.end_ps)))
    }

    /// The shortest span that includes both.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self { begin_ps: self.begin_ps.min(other.begin_ps), end_ps: self.end_ps.max(other.end_ps) }
    }

    /// Grows `hull` to include this span.
    #[inline]
    pub fn extend(self, hull: &mut Option<Self>) {
        *hull = Some(hull.map_or(self, |hull| hull.hull(self)));
    }

    /// The same span, `by_ps` later.
    #[inline]
    pub fn shifted(self, by_ps: i64) -> Self {
        Self { begin_ps: self.begin_ps.saturating_add(by_ps), end_ps: self.end_ps.saturating_add(by_ps) }
    }
}

/// Timeline order: by start, and the longer first, so that a parent comes before its children.
impl Ord for Timespan {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.begin_ps, other.end_ps).cmp(&(other.begin_ps, self.end_ps))
    }
}

impl PartialOrd for Timespan {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }

    /// Sorting asks only this, and `cmp` works out more.
    #[inline]
    fn lt(&self, other: &Self) -> bool {
        self.begin_ps < other.begin_ps || (self.begin_ps == other.begin_ps && other.end_ps < self.end_ps)
    }
}

/// Joins the spans that overlap or touch, and leaves them sorted.
pub(crate) fn coalesce(spans: &mut Vec<Timespan>) {
    // The stable sort merges the sorted runs that lines give.
    spans.sort_by_key(|span| span.begin_ps());
    spans.dedup_by(|next, last| {
        let touches = next.begin_ps() <= last.end_ps();
        if touches {
            *last = last.hull(*next);
        }
        touches
    });
}
